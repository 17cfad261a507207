"""Models on simulated data for `nef.report`.

Each takes `number(name, value)`, which gives a hyperparameter by the name that the report has for
it. By default that is the plain value, as a user would type it.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special


def as_typed(name, value):
    return value


def _prior(distribution, name, number, shape=None, **values):
    arguments = {key: number(f"{name}.{key}", value) for key, value in values.items()}
    return distribution(name, shape=shape, **arguments)


def meta_analysis(number=as_typed):
    """Nine studies, with a Gamma(0.001, 0.001) prior on the precision between them."""
    rng = np.random.default_rng(1)
    errors = rng.uniform(0.15, 0.45, 9)
    effects = rng.normal(0.3, np.hypot(0.25, errors))
    with pm.Model() as model:
        mu = _prior(pm.Normal, "mu", number, mu=0.0, sigma=10.0)
        precision = _prior(pm.Gamma, "precision", number, alpha=0.001, beta=0.001)
        tau = pm.Deterministic("tau", precision**-0.5)
        pm.Normal("y", mu, pt.sqrt(tau**2 + errors**2), observed=effects)
    return model


def trial(number=as_typed):
    """The control arm borrows from earlier trials through a robust mixture prior."""
    with pm.Model() as model:
        weight = number("control.w[0]", 0.8)
        parts = [
            pm.Beta.dist(
                number("control.comp_dists[0].alpha", 12.0),
                number("control.comp_dists[0].beta", 36.0),
            ),
            pm.Beta.dist(
                number("control.comp_dists[1].alpha", 1.5),
                number("control.comp_dists[1].beta", 1.5),
            ),
        ]
        control = pm.Mixture("control", [weight, 1 - weight], parts)
        effect = _prior(pm.Normal, "effect", number, mu=0.0, sigma=2.5)
        treated = pm.math.sigmoid(pm.math.logit(control) + effect)
        pm.Binomial("controls", 30, control, observed=12)
        pm.Binomial("treated", 60, treated, observed=36)
    return model


def horseshoe(number=as_typed, predictors=20):
    """A regularised horseshoe, with three real effects."""
    rng = np.random.default_rng(2)
    design = rng.normal(size=(100, predictors))
    y = design[:, :3] @ [1.5, -1.0, 0.6] + rng.normal(size=100)
    with pm.Model() as model:
        sigma = _prior(pm.HalfNormal, "sigma", number, sigma=2.5)
        scale = number("tau.sigma.factor", 0.025) * sigma
        tau = pm.HalfStudentT("tau", number("tau.nu", 2.0), scale)
        local = _prior(pm.HalfStudentT, "local", number, predictors, nu=5.0, sigma=1.0)
        slab = _prior(pm.InverseGamma, "slab", number, alpha=2.0, beta=8.0)
        shrunk = local * pt.sqrt(slab / (slab + (tau * local) ** 2))
        beta = pm.Deterministic("beta", pm.Normal("z", shape=predictors) * tau * shrunk)
        pm.Normal("y", design @ beta, sigma, observed=y)
    return model


def radon(number=as_typed, groups=85, rows=919):
    """Correlated intercepts and slopes, of the size of the Minnesota radon data."""
    rng = np.random.default_rng(3)
    group = rng.choice(groups, rows, p=rng.dirichlet(np.full(groups, 1.5)))
    floor = rng.random(rows) < 0.2
    true = rng.normal([1.5, -0.7], [0.35, 0.35], (groups, 2))
    y = rng.normal(true[group, 0] + true[group, 1] * floor, 0.75)
    with pm.Model() as model:
        mean = _prior(pm.Normal, "mean", number, 2, mu=0.0, sigma=5.0)
        sds = pm.Exponential.dist(number("chol.sd_dist.lam", 1.0), shape=2)
        chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=number("chol.eta", 2.0), sd_dist=sds)
        effects = pm.Deterministic("effects", mean + pm.Normal("z", shape=(groups, 2)) @ chol.T)
        sigma = _prior(pm.HalfNormal, "sigma", number, sigma=2.0)
        pm.Normal("y", effects[group, 0] + effects[group, 1] * floor, sigma, observed=y)
    return model


def hospitals(number=as_typed):
    """Six event rates, with a uniform prior on their sd whose bound the posterior reaches."""
    rng = np.random.default_rng(4)
    patients = rng.integers(20, 80, 6)
    events = rng.binomial(patients, special.expit(rng.normal(-1.5, 0.9, 6)))
    with pm.Model() as model:
        mu = _prior(pm.Cauchy, "mu", number, alpha=0.0, beta=2.5)
        tau = pm.Uniform("tau", 0, number("tau.upper", 2.0))
        logits = pm.Deterministic("logits", mu + tau * pm.Normal("z", shape=6))
        pm.Binomial("events", patients, logit_p=logits, observed=events)
    return model


def smooth_counts(number=as_typed):
    """Twelve monthly rates, whose second differences a Potential penalises."""
    counts = np.random.default_rng(5).poisson(np.exp(2 + np.sin(np.arange(12) / 2)))
    with pm.Model() as model:
        logs = _prior(pm.Normal, "logs", number, 12, mu=0.0, sigma=5.0)
        penalty = -8 * (pt.diff(logs, 2) ** 2).sum()
        weight = number("penalty.weight", 1)
        pm.Potential("penalty", penalty if number is as_typed else weight * penalty)
        pm.Poisson("counts", pt.exp(logs), observed=counts)
    return model


def many_priors(predictors=24):
    """A regression in which each coefficient has its own prior: 51 hyperparameters in all."""
    rng = np.random.default_rng(6)
    design = rng.normal(size=(300, predictors))
    y = design @ rng.normal(0, 0.5, predictors) + rng.normal(size=300)
    with pm.Model() as model:
        slopes = [pm.Normal(f"b{i}", 0, 2.5 / (1 + i)) for i in range(predictors)]
        mean = pm.Normal("intercept", 0, 5) + design @ pt.stack(slopes)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=y)
    return model


MODELS = [meta_analysis, trial, horseshoe, radon, hospitals, smooth_counts]
