"""How often a prior is said to conflict with the data, rightly and wrongly. Usage: [RUNS].

Parameters are drawn from the prior and data from the model, so every alarm is false, except where
one parameter is put 5 prior sds out. The 4 × 1,000 draws come from the exact posterior,
and are autocorrelated so that they are worth about 1,300.
"""

import sys

import numpy as np
import pymc as pm
import xarray as xr
from scipy import signal, special

from benchmarks.report import header, quiet, row
from pymc_nefsens.analysis.hyperparameters.priors.conflict import check_priors
from pymc_nefsens.core.draws import Draws

AUTOCORRELATION = 0.5
DIMS = ("chain", "draw", "element")


def normal(rng, u, n):
    """Simulate n observations of parameters with the normal scores u. Return the posterior."""
    mean = (n * u + rng.normal(0, n**0.5)) / (1 + n)
    return lambda z: {"x": mean + z / np.sqrt(1 + n)}


def multilevel(rng, u, n):
    """The scale has a half-normal prior, and its posterior is computed on a grid."""
    observed = rng.normal(abs(rng.normal()) * u, n**-0.5)
    grid = np.linspace(0.002, 5, 1250)
    variances = grid[:, None] ** 2 + 1 / n
    log_mass = -(grid**2 + (np.log(variances) + observed**2 / variances).sum(1)) / 2
    tau = rng.choice(grid, (4, 1000), p=special.softmax(log_mass))
    precision = n + tau[..., None] ** -2
    return lambda z: {"x": n * observed / precision + z / precision**0.5, "tau": tau}


def poisson(rng, u, n):
    total = rng.poisson(n * special.gammainccinv(2, special.ndtr(-u)))
    return tabulated(lambda p: special.gammaincinv(2 + total, p) / (1 + n))


def binomial(rng, u, n):
    n = np.ceil(4 * n).astype(int)
    hits = rng.binomial(n, special.betaincinv(2, 8, special.ndtr(u)))
    return tabulated(lambda p: special.betaincinv(2 + hits, 8 + n - hits, p))


def tabulated(quantile):
    """Turn a slow quantile function into a quick function of standard normal draws."""
    knots = np.linspace(-6, 6, 49)
    table = quantile(special.ndtr(knots)[:, None])
    return lambda z: {
        "x": np.dstack([np.interp(z[..., j], knots, q) for j, q in enumerate(table.T)])
    }


FAMILIES = {
    "Normal(0, 1), normal data": (normal, lambda size: pm.Normal("x", 0, 1, shape=size)),
    "Normal(0, tau), normal data": (
        multilevel,
        lambda size: pm.Normal("x", 0, pm.HalfNormal("tau"), shape=size),
    ),
    "Gamma(2, 1), Poisson data": (poisson, lambda size: pm.Gamma("x", 2, 1, shape=size)),
    "Beta(2, 8), binomial data": (binomial, lambda size: pm.Beta("x", 2, 8, shape=size)),
}


def alarm_rate(simulate, prior, size, runs, has_outlier=False):
    rng, alarms = np.random.default_rng(size), 0
    with pm.Model() as model:
        prior(size)
    for _ in range(runs):
        # From data that say almost nothing to data that outweigh the prior a hundred times.
        u, n = rng.normal(size=size), 10 ** rng.uniform(-2, 2, size)
        if has_outlier:
            u[0], n[0] = 5, 30
        noise = rng.normal(0, (1 - AUTOCORRELATION**2) ** 0.5, (4, 1020, size))
        z = signal.lfilter([1], [1, -AUTOCORRELATION], noise, axis=1)[:, 20:]
        values = simulate(rng, u, n)(z)
        posterior = xr.Dataset({name: (DIMS[: v.ndim], v) for name, v in values.items()})
        draws = Draws(posterior, model)
        alarms += check_priors(draws, ["x"])["x"].is_conflict
    return f"{alarms / runs:.2%} ({alarms} of {runs:,})"


def main(runs=3000):
    quiet()
    header("prior", "false, 1 element", "false, 85 elements", "found, 1", "found, 1 of 85")
    for name, family in FAMILIES.items():
        false = alarm_rate(*family, 1, runs), alarm_rate(*family, 85, runs // 3)
        row(name, *false, *(alarm_rate(*family, size, runs // 30, True) for size in (1, 85)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
