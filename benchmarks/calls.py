"""Every public function's first and second call, on usual data and on ten times as many."""

import subprocess
import sys

from benchmarks.report import header, quiet, row, timed

SIZES = {"usual": (300, 10_000), "large": (3000, 10_000)}


def measure(n, draws):
    """Print the times of two calls of each function, in the order in which users make them."""
    nef, seconds = timed(__import__, "pymc_nefsens")
    print("import pymc_nefsens", seconds, 0, sep=";")
    print("import pymc", timed(quiet)[1], 0, sep=";")
    from benchmarks.workloads import simulated

    def twice(name, *args, **kwargs):
        def call():
            result = getattr(nef, name.split()[0])(*args, **kwargs)
            if name.startswith("plot"):
                result.viz["figure"].item().canvas.draw()
            return result

        (_, first), (result, second) = timed(call), timed(call)
        print(name, first, second, sep=";")
        return result

    arguments = simulated(nef.families.Gamma(3), [3, 5, 2], [1, 6, 40], n, 0.5, 5)
    with twice("mixture_model", **arguments) as model:
        twice("hyperparameters", model)
        idata = twice("sample", draws, random_seed=1, progressbar=False)
        raw = nef.sample(draws, random_seed=1, progressbar=False, relabel=False)
        for method in ("order", "kl", "stephens", "ecr", "pra"):
            twice(f"relabel ({method})", raw, method=method)
        twice("membership", idata)
        twice("loo", idata)
        sens = twice("sensitivity", idata)
        twice("summary", sens)
        twice("reweight", idata, {"mu.m": [0.2, 0.4, 0.8, 1.6]})
        target = 0.999 * float(sens["estimate"]["mu"][2])
        twice("tipping_point", idata, "mu[2]", target, "mu.m")
        twice("plot_sensitivity", sens)
        twice("plot_response", idata, "mu[2]", "mu.m")
        twice("plot_relabeling", raw)
        twice("plot_mixture", idata)


def main():
    outputs = (
        subprocess.check_output([sys.executable, "-m", __spec__.name, *map(str, size)], text=True)
        for size in SIZES.values()
    )
    header("call", *(f"{size}, {which}" for size in SIZES for which in ("first", "again")))
    for lines in zip(*map(str.splitlines, outputs), strict=True):
        cells = [line.split(";") for line in lines]
        times = (float(time) for _, *pair in cells for time in pair)
        row(cells[0][0], *(f"{1000 * time:,.0f}" if time else "" for time in times))


if __name__ == "__main__":
    measure(*map(int, sys.argv[1:])) if sys.argv[1:] else main()
