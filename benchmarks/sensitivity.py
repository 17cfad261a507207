"""`sensitivity` and `summary` beside `compute_log_prior` and `az.psense`, on the same draws.

Each model has 1,000 parameters and 4 × 1,000 draws. The draws are independent normal numbers, since
neither method's time depends on their being the posterior's. "Warm" is the best of three calls
after the first.
"""

import warnings

import arviz as az
import numpy as np
import pymc as pm

import pymc_nefsens as nef
from benchmarks.report import header, quiet, row, timed

SIZE = (4, 1000)


def regression(rng):
    design = rng.normal(size=(200, 999))
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 1, shape=999)
        pm.Normal("y", design @ beta, pm.HalfNormal("sigma", 1), observed=rng.normal(size=200))
    return model, {"beta": rng.normal(0, 0.5, (*SIZE, 999)), "sigma": rng.lognormal(0, 0.1, SIZE)}


def hierarchy(rng):
    with pm.Model() as model:
        top, tau = pm.Normal("top", 0, 5), pm.Gamma("tau", 2, 1)
        theta = pm.StudentT("theta", nu=4, mu=top, sigma=tau, shape=998)
        pm.Normal("y", theta, 1, observed=rng.normal(size=998))
    draws = {"top": rng.normal(0, 0.1, SIZE), "tau": rng.lognormal(0, 0.1, SIZE)}
    return model, draws | {"theta": rng.normal(0, 0.7, (*SIZE, 998))}


def ours(idata, model):
    return nef.summary(nef.sensitivity(idata, model=model))


def peer(idata, model):
    copy = idata.copy()
    pm.stats.compute_log_prior(copy, model=model, progressbar=False)
    return az.psense(copy, group="prior")


def main():
    quiet()
    warnings.filterwarnings("ignore", category=FutureWarning, module="arviz_stats")
    header("model", "rows", "first call (s)", "warm (s)", "peer, warm (s)", "ratio")
    for build in (regression, hierarchy):
        model, draws = build(np.random.default_rng(0))
        idata = az.from_dict({"posterior": draws})
        table, first = timed(ours, idata, model)
        peer(idata, model)
        own, other = (min(timed(f, idata, model)[1] for _ in range(3)) for f in (ours, peer))
        times = (f"{seconds:.2f}" for seconds in (first, own, other))
        row(build.__name__, f"{len(table):,}", *times, f"{other / own:.1f}")


if __name__ == "__main__":
    main()
