"""`sensitivity` and `summary` beside `compute_log_prior` and `az.psense`, on the same draws.

Each model has 1,000 parameters and 4 × 1,000 draws from nutpie. Without their stored log-density,
the test of the draws takes longer. "Warm" is the best of three calls after the first, each with the
chains in another order, so that no result of that test is reused.
"""

import warnings

import arviz as az
import numpy as np
import nutpie
import pymc as pm
import xarray as xr

import pymc_nefsens as nef
from benchmarks.report import header, quiet, row, timed


def regression():
    rng = np.random.default_rng(0)
    design = rng.normal(0, 0.03, (200, 999))
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 1, shape=999)
        pm.Normal("y", design @ beta, pm.Gamma("sigma", 9, 9), observed=rng.normal(0, 1.4, 200))
    return model


def hierarchy():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        top, tau = pm.Normal("top", 0, 5), pm.Gamma("tau", 2, 1)
        theta = pm.StudentT("theta", nu=4, mu=top, sigma=tau, shape=998)
        pm.Normal("y", theta, 1, observed=rng.normal(0, 2, 998))
    return model


def ours(idata, model):
    return nef.summary(nef.sensitivity(idata, model=model))


def peer(idata, model):
    copy = idata.copy()
    pm.stats.compute_log_prior(copy, model=model, progressbar=False)
    return az.psense(copy, group="prior")


def main():
    quiet()
    warnings.filterwarnings("ignore", category=FutureWarning, module="arviz_stats")
    header("model", "log-density", "rows", "first call (s)", "warm (s)", "peer, warm (s)", "ratio")
    for build in (regression, hierarchy):
        compiled = nutpie.compile_pymc_model(build())
        idata = nutpie.sample(compiled, chains=4, seed=0, save_warmup=False, progress_bar=False)
        for stored in ("stored", "not stored"):
            model = build()
            groups = ["posterior", "sample_stats"] if stored == "stored" else ["posterior"]
            fits = [
                xr.DataTree.from_dict({g: idata[g].to_dataset().roll(chain=i) for g in groups})
                for i in range(4)
            ]
            table, first = timed(ours, fits[0], model)
            assert not table["reason"].str.contains("not from this model").any()
            peer(fits[0], model)
            own, other = (min(timed(f, fit, model)[1] for fit in fits[1:]) for f in (ours, peer))
            times = (f"{seconds:.2f}" for seconds in (first, own, other))
            row(build.__name__, stored, f"{len(table):,}", *times, f"{other / own:.1f}")


if __name__ == "__main__":
    main()
