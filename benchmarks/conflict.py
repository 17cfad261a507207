"""How often a prior is said to conflict with the data, rightly and wrongly. Usage: [RUNS].

Parameters are drawn from the prior and data from the model, so every alarm is false, except where
one parameter is put 5 prior sds out. The posteriors are conjugate. Their 4 × 1,000 draws are exact,
and autocorrelated so that they are worth about 1,300.
"""

import sys

import arviz_base
import numpy as np
import pymc as pm
from scipy import signal, special

from benchmarks.report import header, quiet, row
from pymc_nefsens.analysis.hyperparameters.priors.conflict import check_priors
from pymc_nefsens.core.draws import Draws

AUTOCORRELATION = 0.5


def normal(rng, u, n):
    """Simulate n observations of parameters with the normal scores u. Return the posterior."""
    mean = (n * u + rng.normal(0, n**0.5)) / (1 + n)
    return lambda z: mean + z / np.sqrt(1 + n)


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
    return lambda z: np.stack([np.interp(z[..., j], knots, q) for j, q in enumerate(table.T)], -1)


FAMILIES = {
    "Normal(0, 1), normal data": (normal, lambda size: pm.Normal("x", 0, 1, shape=size)),
    "Gamma(2, 1), Poisson data": (poisson, lambda size: pm.Gamma("x", 2, 1, shape=size)),
    "Beta(2, 8), binomial data": (binomial, lambda size: pm.Beta("x", 2, 8, shape=size)),
}


def alarm_rate(simulate, prior, size, runs, has_outlier=False):
    rng, alarms = np.random.default_rng(size), 0
    with pm.Model() as model:
        prior(size)
    template = arviz_base.from_dict({"posterior": {"x": np.zeros((4, 1000, size))}})
    template = template["posterior"].to_dataset()
    for _ in range(runs):
        # From data that say almost nothing to data that outweigh the prior a hundred times.
        u, n = rng.normal(size=size), 10 ** rng.uniform(-2, 2, size)
        if has_outlier:
            u[0], n[0] = 5, 30
        noise = rng.normal(0, (1 - AUTOCORRELATION**2) ** 0.5, (4, 1020, size))
        z = signal.lfilter([1], [1, -AUTOCORRELATION], noise, axis=1)[:, 20:]
        draws = Draws(template.copy(data={"x": simulate(rng, u, n)(z)}), model)
        alarms += check_priors(draws, ["x"])["x"].is_conflict
    return f"{alarms / runs:.2%} ({alarms} of {runs:,})"


def main(runs=5000):
    quiet()
    header("prior", "false, 1 element", "false, 85 elements", "found, 1", "found, 1 of 85")
    for name, family in FAMILIES.items():
        false = alarm_rate(*family, 1, runs), alarm_rate(*family, 85, runs // 5)
        row(name, *false, *(alarm_rate(*family, size, runs // 50, True) for size in (1, 85)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
