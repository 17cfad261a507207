"""Stephens' relabelling beside R's label.switching, and its memory on a large problem.

Run as `python -m benchmarks.relabeling`, with `Rscript` and label.switching on the path.
"""

import resource
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm
from scipy import special, stats

import pymc_nefsens as nef

SIZE = (4, 1000)
REPEATS = 3

R_PROGRAM = """
library(label.switching)
arguments <- commandArgs(trailingOnly = TRUE)
size <- as.integer(arguments[3:5])
p <- array(readBin(arguments[1], "double", prod(size)), size)
seconds <- system.time(fit <- stephens(p))[["elapsed"]]
writeBin(as.integer(fit$permutations), arguments[2])
cat(seconds)
"""


def problem(n, k):
    """Return data, their model, and draws near the truth with their labels shuffled."""
    rng = np.random.default_rng(0)
    mu, sigma = 3.0 * np.arange(k), np.linspace(0.7, 1.3, k)
    z = rng.integers(k, size=n)
    x = rng.normal(mu[z], sigma[z])
    spread = (k / n) ** 0.5
    draws = {
        "w": rng.dirichlet(1 + np.bincount(z), SIZE),
        "mu": rng.normal(mu, 2 * spread, (*SIZE, k)),
        "sigma": sigma * rng.lognormal(0, spread, (*SIZE, k)),
    }
    order = rng.random((*SIZE, k)).argsort()
    draws = {name: np.take_along_axis(values, order, -1) for name, values in draws.items()}
    with pm.Model() as model:
        w = pm.Dirichlet("w", np.ones(k))
        means, scales = pm.Normal("mu", 5, 10, shape=k), pm.HalfNormal("sigma", 5, shape=k)
        pm.NormalMixture("x", w, means, scales, observed=x)
    return x, model, draws, order


def time_ours(model, draws):
    idata = az.from_dict({"posterior": draws})
    start = time.perf_counter()
    result = nef.relabel(idata, model=model, method="stephens")
    seconds = time.perf_counter() - start
    return seconds, result["relabeling"]["permutation"].values.reshape(np.prod(SIZE), -1)


def time_r(x, draws):
    """R is handed the membership probabilities, which we must compute within our own time."""
    w, mu, sigma = (draws[name].reshape(np.prod(SIZE), 1, -1) for name in ("w", "mu", "sigma"))
    p = special.softmax(np.log(w) + stats.norm.logpdf(x[:, None], mu, sigma), axis=-1)
    with tempfile.TemporaryDirectory() as folder:
        program, given, found = (Path(folder, name) for name in ("stephens.R", "p", "labels"))
        program.write_text(R_PROGRAM)
        p.T.tofile(given)
        command = ["Rscript", program, given, found, *map(str, p.shape)]
        seconds = float(subprocess.run(command, check=True, capture_output=True).stdout)
        return seconds, np.fromfile(found, np.int32).reshape(-1, len(p)).T - 1


def share_alike(first, second):
    """Return the share of draws labelled alike, up to one renaming of the labels in all draws."""
    renamings = np.take_along_axis(first.argsort(), second, 1)
    return np.unique(renamings, axis=0, return_counts=True)[1].max() / len(first)


def large_run():
    _, model, draws, order = problem(100_000, 5)
    seconds, permutations = time_ours(model, draws)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return seconds, megabytes, share_alike(permutations, order.reshape(-1, 5).argsort())


def main():
    if shutil.which("Rscript") is None:
        sys.exit("Rscript is not on the path. Install R and label.switching (r-label.switching).")
    # A process of its own, started while this one is small, so that the peak is the job's alone.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        large_seconds, megabytes, recovered = pool.submit(large_run).result()
    x, model, draws, _ = problem(256, 4)
    time_ours(model, draws)
    ours, labels = min((time_ours(model, draws) for _ in range(REPEATS)), key=lambda run: run[0])
    theirs, r_labels = min((time_r(x, draws) for _ in range(REPEATS)), key=lambda run: run[0])
    alike = share_alike(labels, r_labels)

    print("| draws × observations × components | `stephens` | R | result | target | labels |")
    print("|---|---|---|---|---|---|")
    print(
        f"| 4,000 × 256 × 4, warm | {ours:.3f} s | {theirs:.2f} s | {theirs / ours:.0f} times as "
        f"fast | 20 times | {alike:.2%} as R's |"
    )
    print(
        f"| 4,000 × 100,000 × 5 | {large_seconds:.0f} s | | {megabytes:.0f} MB at the peak, whole "
        f"process | 1,000 MB | {recovered:.2%} as the truth |"
    )
    if alike < 1 or recovered < 1:
        sys.exit("The labellings differ.")


if __name__ == "__main__":
    main()
