"""Draw the pictures in this directory."""

from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm

import pymc_nefsens as nef


def many_effects():
    """Return the sensitivities of six groups of 50 normal means, from exact draws."""
    rng, draws = np.random.default_rng(0), {}
    scales = {"age": 0.5, "school": 1, "region": 2, "year": 4, "dose": 8, "site": 16}
    with pm.Model():
        for name, scale in scales.items():
            y, variance = rng.normal(0, min(scale, 2) * 1.2, 50), 1 / (1 + scale**-2)
            pm.Normal(f"y_{name}", pm.Normal(name, 0, scale, shape=50), 1, observed=y)
            draws[name] = rng.normal(variance * y, variance**0.5, (4, 10_000, 50))
        return nef.sensitivity(az.from_dict({"posterior": draws}))


def eight_schools():
    """Return the report of the README's first example."""
    effects, errors = [28, 8, -3, 7, -1, 1, 18, 12], np.array([15, 10, 16, 11, 9, 11, 10, 18])
    with pm.Model():
        mu, tau = pm.Normal("mu", 0, 50), pm.HalfCauchy("tau", 10)
        pm.Normal("y", mu, pm.math.sqrt(tau**2 + errors**2), observed=effects)
        return nef.report(pm.sample(5000, chains=4, target_accept=0.95, random_seed=1))


def main() -> None:
    """Fit the insulating fluid and the generator fans, and save a picture of each plot."""
    exponential = nef.families.Exponential()
    minutes = nef.datasets.insulating_fluid()["minutes"]
    model = nef.mixture_model(minutes, exponential, k=2, m=0.05, mu0=1.0)
    idata = nef.sample(model=model, random_seed=1)
    raw = nef.sample(model=model, random_seed=1, relabel=False)
    fans = nef.datasets.generator_fans()
    lifetimes = nef.mixture_model(
        fans["hours"], exponential, k=2, m=1, mu0=20_000, censored=fans["censored"]
    )
    others = {
        "firm": {"mu.m": 0.5},
        "large": {"mu.mu0": 10},
        "even": {"w": pm.Dirichlet.dist([5, 5])},
    }
    pictures = {
        "report": nef.plot_report(eight_schools()),
        "sensitivity_grid": nef.plot_sensitivity(many_effects(), compact=True),
        "forest": nef.plot_forest(nef.reweight(idata, others, model=model, var_names="mu")),
        "response_interval": nef.plot_response(idata, "mu[1]", "mu.m", model=model, interval=True),
        "sensitivity": nef.plot_sensitivity(nef.sensitivity(idata, model=model)),
        "response": nef.plot_response(idata, "mu[0]", "mu.mu0", model=model, target=1.8),
        "relabeling": nef.plot_relabeling(raw, model=model),
        "mixture": nef.plot_mixture(idata, model=model),
        "survival": nef.plot_mixture(nef.sample(model=lifetimes, random_seed=1), model=lifetimes),
    }
    for name, picture in pictures.items():
        picture.savefig(Path(__file__).parent / f"{name}.png", dpi=120)


if __name__ == "__main__":
    main()
