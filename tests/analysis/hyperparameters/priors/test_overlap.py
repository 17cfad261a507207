from itertools import pairwise

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, special, stats

import pymc_nefsens as nef
from pymc_nefsens.analysis.hyperparameters.selection import select_to_set
from pymc_nefsens.core.draws import Draws
from tests.analysis.exact_posteriors import posterior
from tests.analysis.hyperparameters.distribution_table import PYMC

NOISE = np.random.default_rng(0).normal(size=(2, 200))


def overlaps(model, name, values, **centres):
    """The posterior is narrow, and need not lie in the middle of the prior."""
    draws = {n: np.multiply.outer(1 + 0.01 * NOISE, centre) for n, centre in centres.items()}
    draws |= {n: np.full(NOISE.shape, c) for n, c in centres.items() if isinstance(c, int)}
    draws = Draws.unchecked(posterior(**draws), model)
    perturbation = select_to_set(model, [name])
    return [perturbation.overlap(draws, name, value) for value in values]


def quadrature(p, q, ends):
    return sum(integrate.quad(lambda x: np.sqrt(p(x) * q(x)), *cell)[0] for cell in pairwise(ends))


def of_scales(ratio):
    return np.sqrt(2 * ratio / (1 + ratio**2))


def of_gammas(a, b, c, d):
    def log_constant(alpha, beta):
        return special.gammaln(alpha) - alpha * np.log(beta)

    halfway = log_constant((a + c) / 2, (b + d) / 2)
    return np.exp(halfway - (log_constant(a, b) + log_constant(c, d)) / 2)


def robust(w=0.8, alpha=4):
    return lambda x: w * stats.beta.pdf(x, alpha, 16) + (1 - w) * stats.beta.pdf(x, 0.5, 0.5)


def robust_prior():
    pm.Mixture("x", [0.8, 0.2], [pm.Beta.dist(4, 16), pm.Beta.dist(0.5, 0.5)])


LINE, HALF, UNIT = [-np.inf, -5, 0, 5, np.inf], [0, 1, 100, np.inf], [0, 0.5, 1]
CASES = [
    (lambda: pm.Normal("x", 3, 2), "x.mu", [1, 5], lambda v: np.exp(-((v - 3) ** 2) / 32)),
    (lambda: pm.Normal("x", 0, tau=4), "x.tau", [1, 16, 1e20], lambda v: of_scales((v / 4) ** 0.5)),
    (
        lambda: pm.Gamma("x", 0.001, 0.001),
        "x.alpha",
        [0.0004, 0.003, 1],
        lambda v: of_gammas(0.001, 0.001, v, 0.001),
    ),
    (
        lambda: pm.Gamma("x", 0.1, 0.1),
        "x.beta",
        [0.002, 5],
        lambda v: of_gammas(0.1, 0.1, 0.1, v),
    ),
    (
        lambda: pm.InverseGamma("x", small := pm.Data("c", 0.001), small),
        "c",
        [0.003],
        lambda v: of_gammas(0.001, 0.001, v, v),
    ),
    (
        lambda: nef.ConjugatePrior("x", nef.families.Poisson(), m=0.01, mu0=2),
        "x.m",
        [0.03],
        lambda v: of_gammas(0.02, 0.01, 2 * v, v),
    ),
    (
        lambda: pm.Uniform("x", 0, 100),
        "x.upper",
        [77, 130, 1e4],
        lambda v: min(v / 100, 100 / v) ** 0.5,
    ),
    (lambda: pm.Pareto("x", 2, 0.25), "x.m", [0.22, 0.28], lambda v: min(v / 0.25, 0.25 / v)),
    (
        lambda: pm.StudentT("x", 3),
        "x.nu",
        [0.5, 100],
        lambda v: quadrature(stats.t(3).pdf, stats.t(v).pdf, LINE),
    ),
    (
        lambda: pm.HalfCauchy("x", 1000),
        "x.beta",
        [230, 4300],
        lambda v: quadrature(stats.halfcauchy.pdf, stats.halfcauchy(0, v / 1000).pdf, HALF),
    ),
    (robust_prior, "x.w[0]", [0.2, 0.999], lambda v: quadrature(robust(), robust(w=v), UNIT)),
    (
        robust_prior,
        "x.comp_dists[0].alpha",
        [2, 7],
        lambda v: quadrature(robust(), robust(alpha=v), UNIT),
    ),
]


@pytest.mark.parametrize(("build", "name", "values", "exact"), CASES, ids=[c[1] for c in CASES])
def test_the_overlap_of_a_single_prior(build, name, values, exact):
    with pm.Model() as model:
        build()
    found = overlaps(model, name, values, x=0.3)
    np.testing.assert_allclose(found, list(map(exact, values)), atol=0.005)


def test_parents_take_typical_values_and_only_the_elements_that_change_count():
    with pm.Model() as model:
        scale = pm.HalfNormal("s")
        pm.Normal("a", [0, 1, 2], scale)
        pm.Laplace("b", [0, 1, 2], 0.025 * scale)
    at = {"s": 4.0, "a": np.ones(3), "b": np.ones(3)}
    for name, value, exact in [
        ("a.mu[1]", 5, np.exp(-1 / 8)),
        ("b.mu[1]", 1.1, 1.5 * np.exp(-0.5)),
        ("b.b.factor", 0.075, 3**0.5 / 2),
    ]:
        assert overlaps(model, name, [value], **at) == [pytest.approx(exact, abs=0.005)]


def test_large_arrays_and_bounds_by_element():
    with pm.Model() as model:
        pm.StudentT("x", 4, shape=(50, 100))
        pm.Uniform("u", 0, [10, 20, 40])
    at = {"x": np.ones((50, 100)), "u": np.ones(3)}
    exact = quadrature(stats.t(4).pdf, stats.t(0.5).pdf, LINE)
    assert overlaps(model, "x.nu", [0.5], **at) == [pytest.approx(exact, abs=0.005)]
    assert overlaps(model, "u.lower", [-5], **at) == [pytest.approx(0.8**0.5, abs=0.005)]


def test_a_discrete_bound():
    with pm.Model() as model:
        pm.DiscreteUniform("k", 1, 100)
    found = overlaps(model, "k.upper", [77, 130], k=5)
    np.testing.assert_allclose(found, [0.77**0.5, 1.3**-0.5], atol=0.005)


def test_multivariate_priors_count_per_degree_of_freedom():
    with pm.Model() as model:
        pm.Dirichlet("w", np.full(3, 0.5))
        pm.ZeroSumNormal("z", 2, shape=85)
        sds = pm.HalfNormal.dist(2, shape=2)
        pm.LKJCholeskyCov("L", n=2, eta=2, sd_dist=sds, compute_corr=False)
        pm.LKJCorr("C", n=2, eta=2)
        pm.MvNormal("v", 3, cov=pm.Data("c", 4.0) * np.eye(2))
    at = {"w": np.full(3, 1 / 3), "z": np.linspace(-1, 1, 85), "L": np.ones(3), "v": np.ones(2)}
    at["C"] = np.array([[1, 0], [0.6, 0.8]])
    # Where PyMC's LKJ is not normalised, the coefficient comes from the Fisher information.
    information = special.polygamma(1, 2) - special.polygamma(1, 2.5)
    by_step = np.exp(-information * (2 * np.log(4)) ** 2 / 8)
    of_lkj = quadrature(stats.beta(2, 2).pdf, stats.beta(8, 8).pdf, UNIT)
    # Under a Dirichlet, these two shares are independent.
    sticks = [
        quadrature(stats.beta(0.5, k / 2).pdf, stats.beta(1.5, 1.5 * k).pdf, UNIT) for k in (1, 2)
    ]
    for name, value, exact, error in [
        ("w.a", 1.5, np.prod(sticks) ** 0.5, 1e-6),
        ("z.sigma", 4, of_scales(2), 1e-6),
        ("L.eta", 8, of_lkj if PYMC >= (6, 5) else by_step, 1e-6),
        ("C.eta", 8, by_step, 1e-6),
        ("L.sd_dist.sigma", 1, of_scales(2), 1e-6),
        ("c", 16, of_scales(2), 0.01),  # This one comes from the step.
    ]:
        assert overlaps(model, name, [value], **at) == [pytest.approx(exact, abs=error)], name


def test_a_number_outside_the_priors_has_no_overlap():
    with pm.Model() as model:
        pm.Normal("y", x := pm.Normal("x"), pm.Data("c", 1.0), observed=1.0)
        pm.Potential("p", -(x**2))
    assert np.isnan([overlaps(model, name, [2], x=1.0) for name in ("c", "p.weight")]).all()
