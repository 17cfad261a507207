"""The same posteriors for nutpie, from PyMC's own distributions, and for JAGS."""

import time

import arviz as az
import numpy as np
import nutpie
import pymc as pm

import pymc_nefsens as nef
from pymc_nefsens import families

CHAINS, CORES = 4, 2


def least_ess(w, mu):
    """Return the least bulk ESS of the weights and means, with the labels ordered by the mean."""
    order = np.argsort(mu)
    ordered = [np.take_along_axis(np.asarray(values), np.asarray(order), -1) for values in (w, mu)]
    return float(az.ess(az.convert_to_dataset(np.concatenate(ordered, -1)))["x"].min())


def plain_model(x, family, k, m, mu0, exposure=1.0, counts=None, censored=None):
    """Write the mixture without this package, but for the one family that PyMC lacks."""
    if isinstance(family, families.HyperbolicSecant):
        return nef.mixture_model(x, family, k, m, mu0)
    x, p, a, t = np.asarray(x), float(family.parameter), m * mu0, np.asarray(exposure)[..., None]
    with pm.Model() as model:
        w = pm.Dirichlet("w", np.ones(k))
        match family:
            case families.Normal():
                parts = pm.Normal.dist(pm.Normal("mu", mu0, p / m**0.5, shape=k), p)
            case families.Poisson():
                parts = pm.Poisson.dist(t * pm.Gamma("mu", a, m, shape=k))
            case families.Gamma():
                mu = pm.InverseGamma("mu", m * p + 1, a * p, shape=k)
                parts = pm.Exponential.dist(scale=mu) if p == 1 else pm.Gamma.dist(p, p / mu)
            case families.Binomial():
                parts = pm.Binomial.dist((t * p).astype(int), pm.Beta("mu", a, m * p - a, shape=k))
            case families.NegativeBinomial():
                parts = pm.NegativeBinomial.dist(n=p, p=1 - pm.Beta("mu", a, m * p + 1, shape=k))
        mixture = pm.Mixture.dist(w, parts)
        if censored is not None:
            censored = np.asarray(censored)
            pm.Potential("survival", pm.math.log1mexp(pm.logcdf(mixture, x[censored])))
            x = x[~censored]
        pm.Potential("x", pm.logp(mixture, x) * (1 if counts is None else np.asarray(counts)))
    return model


def nutpie_rate(arguments, start, seconds=10):
    """Return nutpie's effective draws per second, on terms that favour it.

    It starts near the main mode, and neither compiling nor tuning counts. It takes up to 37,500
    draws per chain, fewer where those would need more than about `seconds`.
    """
    model = plain_model(**arguments)
    mu, family = start["mu"], arguments["family"]
    if isinstance(family, families.Binomial):
        mu = mu / family.parameter
    elif isinstance(family, families.NegativeBinomial):
        mu = mu / (mu + family.parameter)
    compiled = nutpie.compile_pymc_model(
        model, initial_points={"w": start["w"], "mu": mu}, jitter_rvs=set()
    )

    def run(draws):
        began = time.perf_counter()
        trace = nutpie.sample(
            compiled, draws=draws, chains=CHAINS, cores=CORES, seed=1, progress_bar=False
        )
        steps, warmup = (
            float(trace[g]["n_steps"].sum()) for g in ("sample_stats", "warmup_sample_stats")
        )
        return trace["posterior"], (time.perf_counter() - began) * steps / (steps + warmup)

    draws = 500
    posterior, elapsed = run(draws)
    if elapsed < seconds / 2:
        posterior, elapsed = run(min(37_500, int(draws * seconds / elapsed)))
    return least_ess(posterior["w"].values, posterior["mu"].values) / elapsed
