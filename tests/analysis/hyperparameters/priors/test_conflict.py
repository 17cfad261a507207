import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from scipy import special, stats

import pymc_nefsens as nef
from pymc_nefsens.analysis.hyperparameters.priors import conflict
from pymc_nefsens.analysis.hyperparameters.priors.normal_scores import NormalScores
from pymc_nefsens.api.prepare import prepare
from pymc_nefsens.core.draws import Draws
from tests.analysis.exact_posteriors import posterior

SIZE = (4, 1000)
#: Standard normal draws without Monte Carlo error.
Z = np.random.default_rng(0).permutation(special.ndtri((np.arange(4000) + 0.5) / 4000))
Z = Z.reshape(SIZE)


def check(model, name="x", **values):
    return conflict.check_priors(Draws.unchecked(posterior(**values), model), [name])[name]


def model_of(build):
    with pm.Model() as model:
        build()
    return model


def test_a_normal_mean_has_its_closed_forms():
    model = model_of(lambda: pm.Normal("y", pm.Normal("x", 1, 0.5), 1, observed=np.full(30, 4.0)))
    found = check(model, x=(4 + 120) / 34 + Z / 34**0.5)
    np.testing.assert_allclose(found[:3], [4 / 34, 3 / (1 / 4 + 1 / 30) ** 0.5, 4], rtol=0.002)
    assert found[3:] == ("x", True, conflict.CONFLICT)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_an_array_shows_its_most_extreme_element_against_a_wider_limit(is_lazy):
    """Group j has j + 1 observations, so its prior is worth one of them."""
    counts = np.arange(1, 41)
    with pm.Model(coords={"site": [f"s{j}" for j in range(40)]}) as model:
        group = np.repeat(np.arange(40), counts)
        pm.Normal("y", pm.Normal("x", dims="site")[group], 1, observed=np.zeros(len(group)))
    share = 1 / (1 + counts)
    for distance, is_conflict in [(-3.6, False), (4.3, True)]:
        x = distance * (counts == 9) * (1 - share) ** 0.5 + Z[..., None] * share**0.5
        idata = posterior({"x": ["site"]}, {"site": list(model.coords["site"])}, x=x)
        draws = Draws.unchecked(idata.chunk(draw=300) if is_lazy else idata, model)
        found = conflict.check_priors(draws, ["x"])["x"]
        np.testing.assert_allclose(found[:3], [0.1, distance, 1], rtol=0.002)
        assert (found.element, found.is_conflict) == ("x[s8]", is_conflict)


def with_parent(build):
    return lambda: build(pm.LogNormal("s"))


COV = np.array([[4, 1.5], [1.5, 1]])
SDS = {"sd_dist": pm.HalfStudentT.dist(3, sigma=2, shape=3), "compute_corr": False}
PRIORS = {
    "HalfStudentT": with_parent(lambda s: pm.HalfStudentT("x", 2, sigma=0.025 * s)),
    "Mixture": lambda: pm.NormalMixture("x", [0.8, 0.2], [0, 3], [0.1, 5]),
    "Truncated": lambda: pm.Truncated("x", pm.Logistic.dist(), lower=1),
    "SkewNormal": lambda: pm.SkewNormal("x", alpha=5, mu=[0, 50], sigma=2),
    "ZeroSumNormal": with_parent(
        lambda s: pm.ZeroSumNormal("x", s, shape=(2, 3), n_zerosum_axes=2)
    ),
    "MvNormal": with_parent(lambda s: pm.MvNormal("x", [1, 2], s * COV, shape=(3, 2))),
    "MvStudentT": lambda: pm.MvStudentT("x", 3, mu=[1, 2], scale=COV),
    "Dirichlet": lambda: pm.Dirichlet("x", [0.5, 2, 5]),
    "LKJ": lambda: pm.LKJCholeskyCov("x", n=3, eta=2, **SDS),
    "LKJCorr": lambda: pm.LKJCorr("x", n=3, eta=1),
    "walk": lambda: pm.GaussianRandomWalk("x", 1, 2, init_dist=pm.Normal.dist(), steps=3),
    "conjugate": lambda: nef.ConjugatePrior("x", nef.families.Exponential(), m=0.5, mu0=2),
    "Poisson": with_parent(lambda s: pm.Poisson("x", s)),
    "Bernoulli": lambda: pm.Bernoulli("x", 0.2),
}


def with_lkj_correlations(drawn):
    """Replace PyMC's, which are not LKJ in 6.0, by those of a Wishart with 2 eta + 2 degrees."""
    is_packed, rows = drawn.ndim == 2, np.tril_indices(3)
    wishart = stats.wishart(6 if is_packed else 4, np.eye(3)).rvs(len(drawn), random_state=0)
    factors = np.linalg.cholesky(wishart)
    factors /= np.linalg.norm(factors, axis=-1, keepdims=True)
    if not is_packed:
        return factors
    original = np.zeros_like(factors)
    original[:, *rows] = drawn
    return (factors * np.linalg.norm(original, axis=-1, keepdims=True))[:, *rows]


@pytest.mark.parametrize("build", PRIORS.values(), ids=PRIORS)
def test_scores_are_standard_normal_under_the_prior(build):
    model = model_of(build)
    drawn = pm.draw(model.free_RVs, 1000, random_seed=0, mode="FAST_COMPILE")
    values = {rv.name: array for rv, array in zip(model.free_RVs, drawn, strict=True)}
    if build in (PRIORS["LKJ"], PRIORS["LKJCorr"]):
        values["x"] = with_lkj_correlations(values["x"])
    draws = Draws.unchecked(posterior(**{n: v[None] for n, v in values.items()}), model)
    scorer = NormalScores(draws, "x")
    scores = scorer(values)
    assert scores.shape[1] == len(scorer.labels())
    assert stats.kstest(scores, "norm").pvalue.min() > 1e-4
    assert conflict.check_priors(draws, ["x"])["x"].remark == conflict.UNINFORMED


@pytest.mark.parametrize(
    ("build", "law", "distance"),
    [
        (lambda: pm.Gamma("x", 3, 2), stats.gamma(3, scale=0.5), 12),
        (lambda: pm.HalfNormal("x", 2), stats.halfnorm(scale=2), 20),
        (lambda: pm.SkewNormal("x", alpha=0), stats.norm(), 6),
    ],
)
def test_far_tails_keep_their_figures(build, law, distance):
    found = check(model_of(build), x=law.isf(special.ndtr(-(distance + 0.3 * Z))))
    np.testing.assert_allclose(found[:2], [0.09, distance / 0.91**0.5], rtol=0.02)
    assert found.is_conflict


def as_scale(x):
    pm.Normal("y", 0, x, observed=1.0)


def as_mean(x):
    pm.Normal("y", x, 1, observed=1.0)


NEAR_1, AGAINST_0 = np.exp(0.1 * Z), -np.log(special.ndtr(Z))


@pytest.mark.parametrize(
    ("build", "x", "is_conflict"),
    [
        (lambda: as_scale(pm.HalfNormal("x", 1e4)), NEAR_1, False),
        (lambda: as_scale(pm.Uniform("x", 0, 1e4)), AGAINST_0, False),
        (lambda: as_scale(pm.Gamma("x", 1e-4, 1e-4) ** -0.5), NEAR_1, False),
        (lambda: as_scale(pm.Gamma("x", 1e-3, 1e-3) ** -0.5), 200 * NEAR_1, False),
        (lambda: as_scale(pm.Gamma("x", 1e-3, 1e-3) ** -0.5), 5000 * NEAR_1, True),
        (lambda: as_scale(pm.InverseGamma("x", 1e-4, 1e-4) ** 0.5), NEAR_1, False),
        (lambda: as_mean(pm.HalfNormal("x", 1e4)), NEAR_1, False),
        (lambda: pm.Bernoulli("y", pm.Beta("x", 1, 1), observed=1), 1 - 1e-4 * NEAR_1, False),
        (lambda: as_mean(pm.HalfNormal("x", 1e4)), AGAINST_0, True),
        (lambda: as_scale(pm.LogNormal("x", 4, 1)), NEAR_1, True),
        (lambda: as_scale(pm.TruncatedNormal("x", 400, 100, lower=0)), NEAR_1, True),
        (lambda: as_scale(pm.HalfCauchy("x", 1e-4)), NEAR_1, True),
        (lambda: as_scale(pm.Uniform("x", 0, 10)), 10 - 1e-3 * AGAINST_0, True),
        (lambda: as_mean(pm.Normal("x", 4e6, 1e6)), NEAR_1, True),
    ],
)
def test_a_vague_prior_is_no_conflict(build, x, is_conflict):
    found = check(model_of(build), x=x)
    assert abs(found.conflict) > 3
    assert found.is_conflict == is_conflict
    assert found.remark == (conflict.CONFLICT if is_conflict else conflict.TOO_WIDE)


def test_weak_data_far_from_a_tight_prior_conflict():
    """One observation of 10 ± 1 supplies a twelfth of the precision, and is 9.6 sd away."""
    model = model_of(lambda: pm.Normal("y", pm.Normal("x", 0, 0.3), 1, observed=10))
    found = check(model, x=0.09 / 1.09 * 10 + (0.09 / 1.09) ** 0.5 * Z)
    assert found.is_conflict and np.isnan(found.conflict)


def test_a_posterior_as_wide_as_the_prior():
    model = model_of(lambda: pm.Normal("x"))
    remarks = [check(model, x=x).remark for x in (1.01 * Z, 1.3 * Z, Z + 4)]
    assert remarks == [conflict.UNINFORMED, conflict.WIDENED, conflict.CONFLICT]
    assert np.isnan(check(model, x=0.97 * Z)[1:3]).all()


def test_ordered_elements_are_compared_with_order_statistics():
    model = model_of(lambda: pm.Normal("x", shape=5, transform=transforms.ordered))
    x = np.sort(np.random.default_rng(0).normal(size=(*SIZE, 5)))
    assert check(model, x=x).share == pytest.approx(1, abs=0.08)
    x[..., -1] = 6 + 0.1 * Z
    found = check(model, x=x)
    assert found.element == "x[4]"
    assert found.conflict == pytest.approx(stats.norm.isf(5 * stats.norm.sf(6)), rel=0.01)


def test_relabelled_components_are_compared_with_order_statistics():
    with pm.Model() as model:
        w, mu = pm.Dirichlet("w", np.ones(2)), pm.Normal("mu", shape=2)
        pm.NormalMixture("y", w, mu, 1, observed=[0.0, 6.0])
    mu, w = np.stack([0.1 * Z, 6 + 0.1 * Z], -1), special.softmax(np.stack([Z, -Z], -1) / 9, -1)
    mu[::2] = mu[::2, :, ::-1]
    draws = prepare(posterior(mu=mu, w=w), model)
    found = conflict.check_priors(draws, ["mu", "w"])
    assert found["mu"].element == f"mu[{draws.load(['mu'])['mu'][0].argmax()}]"
    assert found["mu"].conflict == pytest.approx(stats.norm.isf(2 * stats.norm.sf(6)), rel=0.01)
    assert "relabelling" in found["w"].remark


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: pm.Flat("x", shape=2), "improper"),
        (lambda: pm.Normal("x", [0, 1], transform=transforms.ordered), "ordering"),
        (lambda: pm.Normal("x", shape=2, transform=transforms.log), "transform"),
        (lambda: pm.Potential("p", pt.log(pm.Normal("x", shape=2) > 0)), "constraint"),
        (lambda: pm.Censored("x", pm.Normal.dist(), 0, None, shape=2), "point mass"),
        (lambda: pm.SkewNormal("x", pm.Normal("s"), shape=2), "CDF"),
        (lambda: pm.StickBreakingWeights("x", 1, 1), "CDF"),
        (lambda: pm.Gamma("x", 0.001, 1, shape=2), "edge"),
    ],
)
def test_figures_that_would_be_wrong_are_missing(build, cause):
    found = check(model_of(build), x=np.stack([abs(Z) * (Z > 0), 5 + abs(Z)], -1), s=Z)
    assert np.isnan(found[:3]).all()
    assert cause in found.remark


def table(counts):
    w, mu = np.array([0.5, 0.5]), pm.LogNormal("x") * np.array([1, 5])
    nef.Mixture("y", nef.families.Poisson(), w, mu, counts=counts, observed=[0, 3])


@pytest.mark.parametrize(
    ("build", "count"),
    [
        (lambda: table([10, 30]), 40),
        (lambda: table([10, 90_000]), 90_010),
        (lambda: pm.Binomial("y", [10, 30], pt.sigmoid(pm.LogNormal("x")), observed=[1, 2]), 40),
        (lambda: [as_mean(pm.LogNormal("x")), pm.Normal("other", observed=np.ones(9))], 1),
        (lambda: pm.LogNormal("x"), np.nan),
        (lambda: [as_mean(x := pm.LogNormal("x")), pm.Potential("p", -x)], np.nan),
    ],
)
def test_the_worth_counts_the_observations_that_bear_on_the_variable(build, count):
    found = check(model_of(build), x=np.exp(Z / 2**0.5))
    np.testing.assert_allclose(found.worth, count, rtol=0.002)
