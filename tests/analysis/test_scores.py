"""Each prior's scores against finite differences of PyMC's density, with the arguments as typed."""

from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_nefsens as nef
from pymc_nefsens.analysis.fit import Fit
from pymc_nefsens.analysis.score_table import score_table
from pymc_nefsens.analysis.selection import choose
from tests.analysis.exact_posteriors import posterior

COV = np.array([[2.0, 0.3], [0.3, 1.0]])
CHOL = np.array([[1.5, 0.0], [0.4, 1.0]])
PATH = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])

REAL, POSITIVE, SHARE, COUNT = [-0.7, 1.9], [0.4, 2.2], [0.2, 0.7], [0, 3]
PAIRS, SERIES = [[0.3, -1.0], [1.2, 0.5]], [[0.3, -1.0, 0.7], [1.2, 0.5, -1.7]]
SIMPLEX = [[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]]


def start():
    return pm.Normal.dist(0, 5)


def custom(name, loc, scale):
    def logp(value, loc, scale):
        return -(abs((value - loc) / scale) ** 3) - pt.log(scale)

    return pm.CustomDist(name, loc, scale, logp=logp)


def derived(name, loc, scale):
    def dist(loc, scale, size):
        return pt.exp(pm.Normal.dist(loc, scale, size=size))

    return pm.CustomDist(name, loc, scale, dist=dist)


def lkj(name, eta, **nested):
    sd_dist = pm.Exponential.dist(nested["sd_dist.lam"], shape=2)
    return pm.LKJCholeskyCov(name, n=2, eta=eta, sd_dist=sd_dist, compute_corr=False)


def walk(name, mu, sigma, **nested):
    init_dist = pm.Normal.dist(0, nested["init_dist.sigma"])
    return pm.GaussianRandomWalk(name, mu, sigma, init_dist=init_dist, steps=2)


def conjugate(family):
    return partial(nef.ConjugatePrior, family=family)


# Whole numbers, and values of exactly 0 and 1, are meant: PyMC treats them specially.
PRIORS = [
    (pm.Normal, {"mu": 0, "sigma": 1}, REAL),
    (pm.Normal, {"mu": 1, "tau": 4}, REAL),
    (partial(pm.TruncatedNormal, lower=0), {"mu": 0, "sigma": 1}, POSITIVE),
    (pm.HalfNormal, {"sigma": 1}, POSITIVE),
    (pm.HalfNormal, {"tau": 2}, POSITIVE),
    (pm.Wald, {"mu": 1, "lam": 1}, POSITIVE),
    (pm.Beta, {"alpha": 1, "beta": 1}, SHARE),
    (pm.Kumaraswamy, {"a": 1, "b": 1}, SHARE),
    (pm.Exponential, {"lam": 2}, POSITIVE),
    (pm.Exponential, {"scale": 2}, POSITIVE),
    (pm.Laplace, {"mu": 0, "b": 1}, REAL),
    (pm.AsymmetricLaplace, {"kappa": 1, "mu": 0, "b": 2}, REAL),
    (pm.LogNormal, {"mu": 0, "tau": 2}, POSITIVE),
    (pm.StudentT, {"nu": 1, "mu": 0, "lam": 2}, REAL),
    (partial(pm.Pareto, m=0.1), {"alpha": 1}, POSITIVE),
    (pm.Cauchy, {"alpha": 0, "beta": 1}, REAL),
    (pm.HalfCauchy, {"beta": 1}, POSITIVE),
    (pm.Gamma, {"alpha": 1, "beta": 3}, POSITIVE),
    (pm.InverseGamma, {"alpha": 1, "beta": 2}, POSITIVE),
    (pm.Weibull, {"alpha": 1, "beta": 2}, POSITIVE),
    (pm.HalfStudentT, {"nu": 1, "sigma": 2}, POSITIVE),
    (pm.ExGaussian, {"mu": 0, "sigma": 1, "nu": 2}, REAL),
    (pm.VonMises, {"mu": 0, "kappa": 1}, REAL),
    (pm.SkewNormal, {"alpha": 0, "mu": 0, "sigma": 1}, REAL),
    (pm.SkewStudentT, {"a": 1, "b": 2, "mu": 0, "sigma": 1}, REAL),
    (partial(pm.Triangular, lower=0, upper=3), {"c": 1}, POSITIVE),
    (pm.Gumbel, {"mu": 0, "beta": 1}, REAL),
    (pm.Rice, {"b": 1, "sigma": 2}, POSITIVE),
    (pm.Logistic, {"mu": 0, "s": 1}, REAL),
    (pm.LogitNormal, {"mu": 0, "sigma": 1}, SHARE),
    (pm.Moyal, {"mu": 0, "sigma": 1}, REAL),
    (partial(pm.Binomial, n=5), {"p": 0.3}, COUNT),
    (partial(pm.BetaBinomial, n=5), {"alpha": 1, "beta": 2}, COUNT),
    (pm.Bernoulli, {"logit_p": 0}, [0, 1]),
    (pm.DiscreteWeibull, {"q": 0.5, "beta": 1}, [1, 3]),
    (pm.Poisson, {"mu": 1}, COUNT),
    (pm.NegativeBinomial, {"mu": 3, "alpha": 1}, COUNT),
    (pm.NegativeBinomial, {"n": 1, "p": 0.4}, COUNT),
    (pm.Geometric, {"p": 0.3}, [1, 3]),
    (pm.Categorical, {"logit_p": [0, 1, 3]}, [0, 2]),
    (pm.ZeroInflatedPoisson, {"psi": 0.4, "mu": 1}, COUNT),
    (pm.HurdleGamma, {"psi": 0.4, "alpha": 1, "beta": 2}, POSITIVE),
    (pm.MvNormal, {"mu": [0, 1], "cov": COV}, PAIRS),
    (pm.MvNormal, {"mu": 0, "chol": CHOL}, PAIRS),
    (pm.MvNormal, {"mu": [0, 0], "tau": COV}, PAIRS),
    (pm.MvStudentT, {"nu": 1, "mu": [0, 1], "scale": COV}, PAIRS),
    (pm.Dirichlet, {"a": [1, 1, 1]}, SIMPLEX),
    (pm.Dirichlet, {"a": [1, 2, 3]}, SIMPLEX),
    (partial(pm.DirichletMultinomial, n=3), {"a": [1, 2]}, [[1, 2], [3, 0]]),
    (partial(pm.StickBreakingWeights, K=2), {"alpha": 1}, SIMPLEX),
    (lkj, {"eta": 1, "sd_dist.lam": 2}, [[1.5, 0.4, 1.0], [0.3, -0.2, 2.0]]),
    (partial(pm.LKJCorr, n=2), {"eta": 1}, [[[1, 0], [0.6, 0.8]], [[1, 0], [-0.8, 0.6]]]),
    (partial(pm.Wishart, nu=4), {"V": COV}, [COV, CHOL @ CHOL.T]),
    (partial(pm.MatrixNormal, colcov=COV), {"mu": np.zeros((2, 2)), "rowcov": COV}, [COV, CHOL]),
    (
        partial(pm.KroneckerNormal, covs=[COV, COV], mu=np.zeros(4)),
        {"sigma": 1},
        [[1, 0, 2, 1]] * 2,
    ),
    (partial(pm.CAR, W=PATH, mu=np.zeros(3)), {"alpha": 0.5, "tau": 1}, SERIES),
    (partial(pm.ICAR, W=PATH), {"sigma": 1}, [[0.5, -1, 0.5], [1, 1, -2]]),
    (partial(pm.ZeroSumNormal, shape=3), {"sigma": 1}, [[0.5, -1, 0.5], [1, 1, -2]]),
    (walk, {"mu": 0, "sigma": 1, "init_dist.sigma": 3}, SERIES),
    (
        lambda name, **typed: pm.AR(name, init_dist=start(), steps=2, **typed),
        {"rho": [1], "sigma": 2},
        SERIES,
    ),
    (
        lambda name, **typed: pm.Truncated(name, pm.Gamma.dist(**typed), upper=4),
        {"alpha": 1, "beta": 2},
        POSITIVE,
    ),
    (
        lambda name, **typed: pm.Censored(name, pm.Normal.dist(**typed), None, 1.9),
        {"mu": 0, "sigma": 1},
        REAL,
    ),
    (partial(pm.NormalMixture, w=[0.3, 0.7]), {"mu": [0, 2], "sigma": 1}, REAL),
    (custom, {"loc": 0, "scale": 1}, REAL),
    (derived, {"loc": 0, "scale": 1}, POSITIVE),
    (conjugate(nef.families.Normal(2)), {"m": 1, "mu0": 0}, REAL),
    (conjugate(nef.families.Poisson()), {"m": 1, "mu0": 1}, POSITIVE),
    (conjugate(nef.families.Gamma(2)), {"m": 1, "mu0": 1}, POSITIVE),
    (conjugate(nef.families.Binomial(3)), {"m": 1, "mu0": 1}, POSITIVE),
    (conjugate(nef.families.NegativeBinomial(2)), {"m": 1, "mu0": 1}, POSITIVE),
    (conjugate(nef.families.HyperbolicSecant(2)), {"m": 1, "mu0": 0}, REAL),
]


def log_density(prior, typed, points):
    with pm.Model():
        rv = prior("v", **typed)
    value = rv.type()
    logp = pm.logp(rv, value).sum()
    return np.array([logp.eval({value: point}, mode="FAST_COMPILE") for point in points])


def direction_of(name, typed):
    """Return the argument that a hyperparameter's name refers to, and the entries that it moves."""
    argument, _, index = name.removeprefix("v.").removesuffix("]").partition("[")
    direction = np.zeros(np.shape(typed.get(argument)))
    if argument not in typed:
        return None, direction
    index = tuple(int(i) for i in index.split(", ")) if index else ...
    direction[index] = 1
    if direction.ndim == 2 and argument not in ("chol", "mu"):
        direction = np.maximum(direction, direction.T)
    return argument, direction


def label(case):
    prior = getattr(case[0], "func", case[0])
    return "-".join([prior.__name__.strip("<>"), *case[1]])


@pytest.mark.filterwarnings("ignore:No safe default transform")
@pytest.mark.parametrize(("prior", "typed", "points"), PRIORS, ids=map(label, PRIORS))
def test_score_is_the_slope_of_the_log_density(prior, typed, points):
    with pm.Model() as model:
        points = np.array(points, prior("v", **typed).dtype)
    catalogue, chosen, _ = choose(model, None, elementwise=False)
    scores = score_table(Fit(posterior(v=points[None]), model), catalogue, chosen).read(slice(None))

    # One random combination of all the scores keeps the number of evaluations small.
    weights = np.random.default_rng(0).uniform(1, 2, len(chosen))
    shifts, expected = {}, 0
    for hyperparameter, weight, score in zip(chosen, weights, scores, strict=True):
        argument, direction = direction_of(hyperparameter.name, typed)
        if argument:
            assert np.all(np.array(typed[argument])[direction == 1] == hyperparameter.value)
            shifts[argument] = shifts.get(argument, 0) + 1e-6 * weight * direction
            expected = expected + weight * score[0]
    assert set(shifts) == set(typed)
    above, below = (
        log_density(prior, {name: typed[name] + sign * shifts[name] for name in typed}, points)
        for sign in (1, -1)
    )
    np.testing.assert_allclose(expected, (above - below) / 2e-6, rtol=1e-5, atol=1e-6)


def test_derived_density_follows_the_draws_of_value_and_parent():
    with pm.Model() as model:
        drift = pm.Flat("drift")
        pm.GaussianRandomWalk("v", drift, 2.0, init_dist=start(), steps=2)
    drifts, paths = np.array([0.5, -1.0]), np.array(SERIES)
    catalogue, chosen, _ = choose(model, "v.sigma", elementwise=False)
    fit = Fit(posterior(v=paths[None], drift=drifts[None]), model)
    expected = ((np.diff(paths) - drifts[:, None]) ** 2 / 8 - 1 / 2).sum(1)
    np.testing.assert_allclose(score_table(fit, catalogue, chosen).read(slice(1))[0, 0], expected)
