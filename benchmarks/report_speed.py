"""`nef.report` beside one refit by nutpie, with 4 × 1,000 draws.

A refit is `pm.sample` on a new model with another prior, once PyTensor's and Numba's caches are
filled. "Sampling alone" leaves out building and compiling. "Cold" is the first report in a new
process, after the imports, and "warm" the best of three more.
"""

import multiprocessing
import resource
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import arviz as az
import numpy as np
import nutpie
import pymc as pm

import pymc_nefsens as nef
from benchmarks.report import header, quiet, row, timed
from benchmarks.report_models import horseshoe, many_priors, meta_analysis, radon


def time_report(build, idata):
    quiet()
    report, model = nef.report, build()
    table, cold = timed(report, idata, model=model)
    assert not table["reason"].str.contains("not from this model").any()
    return len(table), cold, min(timed(report, idata, model=model)[1] for _ in range(3))


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def large_hierarchy(groups=9998):
    """Report on 10,000 parameters, with exact draws. Return the seconds and the peak memory."""
    rng = np.random.default_rng(0)
    y = rng.normal(0, 2, groups)
    with pm.Model() as model:
        mu, variance = pm.Normal("mu", 0, 100), pm.InverseGamma("variance", 2, 2)
        pm.Normal("y", pm.Normal("theta", mu, variance**0.5, shape=groups), 1, observed=y)
    grid = np.linspace(2, 4, 20_001)
    logs = -3 * np.log(grid) - 2 / grid - (groups - 1) / 2 * np.log1p(grid)
    mass = np.exp((logs := logs - groups * y.var() / 2 / (1 + grid)) - logs.max())
    variances = rng.choice(grid, (4, 1000), p=mass / mass.sum())
    means = rng.normal(y.mean(), np.sqrt((1 + variances) / groups))
    theta = rng.normal(size=(4, 1000, groups))
    for index in np.ndindex(4, 1000):  # In place, so that the draws take memory only once.
        shrinkage = variances[index] / (1 + variances[index])
        theta[index] *= shrinkage**0.5
        theta[index] += means[index] + shrinkage * (y - means[index])
    idata = az.from_dict({"posterior": {"mu": means, "variance": variances, "theta": theta}})
    table, seconds = timed(nef.report, idata, model=model)
    assert set(table["verdict"]) == {"robust"}
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    quiet()
    warnings.simplefilter("ignore", UserWarning)
    seconds, megabytes = in_new_process(large_hierarchy)
    print(f"10,000 parameters: {seconds:.1f} s cold, {megabytes:.0f} MB at the peak\n")
    times = ("cold (s)", "warm (s)", "refit (s)", "sampling alone (s)")
    header("model", "rows", *times, "warm ÷ refit", "warm ÷ sampling")
    refit = partial(pm.sample, chains=4, nuts_sampler="nutpie", progressbar=False, random_seed=0)
    for build in (radon, many_priors, horseshoe, meta_analysis):
        idata, compiled = refit(model=build()), nutpie.compile_pymc_model(build())
        rows, cold, warm = in_new_process(time_report, build, idata)
        whole = min(timed(refit, model=build())[1] for _ in range(2))
        options = {"chains": 4, "tune": 1000, "save_warmup": False, "progress_bar": False}
        alone = min(timed(nutpie.sample, compiled, **options)[1] for _ in range(3))
        shown = (f"{x:.2f}" for x in (cold, warm, whole, alone, warm / whole, warm / alone))
        row(build.__name__, rows, *shown)


if __name__ == "__main__":
    main()
