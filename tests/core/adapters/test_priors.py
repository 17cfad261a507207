"""`priors=` against closed forms, and against the whole model on the same draws."""

import arviz_base
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_nefsens as nef
from pymc_nefsens.core.adapters.fit import read_fit
from pymc_nefsens.core.draws import Draws

SIZE = 4, 2000
Y = np.array([0.5, 2.0, -1.0])


def fit(coords=None, dims=None, **posterior):
    return arviz_base.from_dict({"posterior": posterior}, coords=coords, dims=dims)


def assert_derivative(sens, quantity, hyperparameter, exact):
    found, error = (
        sens[g][quantity].sel(hyperparameter=hyperparameter) for g in ("derivative", "mcse")
    )
    assert (abs(found - exact) < 4 * error).all()
    assert (error < 0.1 * np.abs(exact).max()).all()


@pytest.fixture(scope="module")
def hierarchy():
    """Exact draws of mu ~ N(0, 1), theta ~ N(mu, 1) and Y ~ N(theta, 1)."""
    rng = np.random.default_rng(0)
    mu = rng.normal(Y.sum() / 5, 0.4**0.5, SIZE)
    theta = rng.normal((mu[..., None] + Y) / 2, 0.5**0.5)
    return fit({"school": ["c", "a", "b"]}, {"theta": ["school"]}, mu=mu, theta=theta)


def test_the_top_of_a_hierarchy_is_enough(hierarchy):
    sens = nef.sensitivity(hierarchy, priors={"mu": pm.Normal.dist(0, 1)})
    assert sens["hyperparameters"]["hyperparameter"].values.tolist() == ["mu.mu", "mu.sigma"]
    assert_derivative(sens, "mu", "mu.mu", 0.4)
    assert_derivative(sens, "theta", "mu.mu", 0.2)
    assert "could not be tested" in sens.attrs["caveat"]


@pytest.mark.parametrize("top", [{}, {"mu": pm.Normal.dist(0, 1)}])
def test_a_function_gives_what_the_whole_model_does(hierarchy, top):
    with pm.Model(coords={"school": ["c", "a", "b"]}):
        theta = pm.Normal("theta", pm.Normal("mu", 0, 1), 1, dims="school")
        pm.Normal("y", theta, 1, observed=Y)
        whole = nef.sensitivity(hierarchy, hyperparameters="theta.sigma", elementwise=True)
    priors = {"theta": lambda v: pm.Normal.dist(v["mu"], 1), **top}
    part = nef.sensitivity(
        hierarchy, priors=priors, hyperparameters="theta.sigma", elementwise=True
    )
    assert "caveat" not in whole.attrs
    for group in ("derivative", "hyperparameters"):
        assert part[group].coords.equals(whole[group].coords)
        for name, values in whole[group].items():
            np.testing.assert_allclose(part[group][name], values)


def test_one_distribution_serves_several_variables_and_stays_unnamed():
    rng, prior = np.random.default_rng(0), pm.Normal.dist(0, 1)
    idata = fit(a=rng.normal(1.5, 0.5, SIZE), b=rng.normal(0, 0.5**0.5, (*SIZE, 2)))
    sens = nef.sensitivity(idata, priors={"a": prior, "b": prior})
    assert_derivative(sens, "a", "a.mu", 0.25)
    assert_derivative(sens, "b", "b.mu", 0.5)
    assert prior.name is None


def test_arrays_keep_the_names_that_were_typed():
    rng = np.random.default_rng(0)
    idata = fit(
        rate=rng.gamma([3, 4], 1 / 2, (*SIZE, 2, 2)),
        w=rng.dirichlet([4, 2, 2], (*SIZE, 2)).round(6),  # Stan writes six digits.
        s=abs(rng.standard_t(5, (*SIZE, 2))),
    )
    priors = {
        "rate": pm.Gamma.dist(alpha=[3, 4], beta=2),
        "w": pm.Dirichlet.dist([4, 2, 2]),
        "s": pm.HalfStudentT.dist(nu=5, sigma=1),
    }
    sens = nef.sensitivity(idata, priors=priors)
    assert_derivative(sens, "rate", "rate.beta", np.array([-3, -4]) / 4)
    assert_derivative(sens, "w", "w.a[0]", np.array([4, -2, -2]) / 64)
    assert_derivative(sens, "s", "s.sigma", 2 * stats.t(5).expect(lb=0))


def test_a_normal_on_positive_draws_gives_the_derivative_of_a_half_normal():
    """Stan truncates `s ~ normal(0, 1)` where `s` is declared positive."""
    idata = fit(s=abs(np.random.default_rng(0).normal(size=SIZE)))
    for prior in (pm.Normal.dist(0, 1), pm.HalfNormal.dist(1)):
        sens = nef.sensitivity(idata, priors={"s": prior})
        assert_derivative(sens, "s", "s.sigma", (2 / np.pi) ** 0.5)


def test_a_symmetry_of_the_priors_alone_relabels_nothing():
    """The unknown likelihood may tell the components apart, as this posterior does."""
    rng = np.random.default_rng(0)
    mu = rng.normal([0, 0.5], 1, (*SIZE, 2))
    idata = fit(mu=mu, theta=rng.normal(mu[..., 0], 1))
    priors = {
        "mu": pm.Normal.dist(0, 2),
        "theta": lambda v: pm.NormalMixture.dist([0.5, 0.5], v["mu"], 1),
    }
    sens = nef.sensitivity(idata, priors=priors, hyperparameters="mu.mu")
    np.testing.assert_allclose(sens["estimate"]["mu"], mu.mean((0, 1)))


def test_priors_are_listed_without_draws():
    table = nef.hyperparameters(priors={"rate": pm.Gamma.dist(alpha=[3, 4], beta=2)})
    assert table["value"].to_dict() == {"rate.alpha[0]": 3, "rate.alpha[1]": 4, "rate.beta": 2}
    with pytest.raises(ValueError, match="takes its shape from the draws"):
        nef.hyperparameters(priors={"theta": lambda v: pm.Normal.dist(v["mu"])})


def test_an_enclosing_model_is_neither_used_nor_changed(hierarchy):
    with pm.Model() as outer:
        pm.Normal("mu", 5, 7)
        _, model = read_fit(hierarchy, None, {"mu": pm.Normal.dist(0, 2)})
    assert list(outer.named_vars) == ["mu"]
    assert nef.hyperparameters(model)["value"].tolist() == [0, 2]
    assert not Draws.read(hierarchy, model).density.is_computable


def test_equal_priors_share_a_model_and_changed_ones_do_not(hierarchy):
    def model(idata=hierarchy):
        return read_fit(idata, None, priors)[1]

    scale = 1.0
    priors = {"theta": lambda v: pm.Normal.dist(v["mu"], scale), "mu": pm.Uniform.dist(-9, 9)}
    first = model()
    assert model() is first
    assert model(hierarchy.isel(school=[0, 1])) is not first
    assert model(hierarchy.isel(school=[1, 0, 2])) is not first
    scale = 2.0
    assert nef.hyperparameters(model()).loc["theta.sigma", "value"] == 2


with pm.Model() as OTHER:
    pm.Normal("mu")


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({}, "priors is empty"),
        ([pm.Normal.dist()], "must map variables' names"),
        ({"nu": pm.Normal.dist()}, r"no posterior variable 'nu'. There are \['mu', 'theta'\]"),
        ({"theta": lambda v: pm.Normal.dist(v["nu"])}, "no posterior variable 'nu'"),
        ({"mu": "normal(0, 1)"}, "prior of 'mu' must be a distribution"),
        ({"theta": lambda mu, tau: pm.Normal.dist(mu, tau)}, "Write it like lambda v"),
        ({"mu": pm.Normal}, "prior of 'mu' must be a distribution"),
        ({"mu": stats.norm()}, "prior of 'mu' must be a distribution"),
        ({"mu": pm.Normal.dist([0, 1])}, r"'mu' has shape \(2,\).*\(\)"),
        ({"theta": pm.Normal.dist([0, 1])}, r"'theta' has shape \(2,\).*\(3,\)"),
        ({"theta": pm.MvNormal.dist([0], [[1]])}, r"'theta' has shape \(1,\)"),
        ({"mu": pm.HalfNormal.dist()}, "log-density of 'mu' is -inf"),
        ({"mu": pm.Poisson.dist(1)}, "'mu' is discrete"),
        ({"theta": pm.Normal.dist(OTHER["mu"], 1)}, "'theta' has a random argument"),
        ({"theta": pm.Normal.dist(2 * pm.Normal.dist(), 1)}, "'theta' has a random argument"),
        ({"mu": lambda v: pm.Normal.dist(v["mu"])}, "circle: mu → mu"),
    ],
)
def test_bad_priors_are_refused(hierarchy, priors, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nef.sensitivity(hierarchy, priors=priors)


def test_a_model_and_priors_together_are_refused(hierarchy):
    with pytest.raises(ValueError, match="either model= or priors="):
        nef.sensitivity(hierarchy, model=OTHER, priors={"mu": pm.Normal.dist()})
