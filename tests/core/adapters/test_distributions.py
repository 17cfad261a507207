"""The real pymc-extras, which `make test-lowest` installs, against closed forms."""

import importlib.util

import arviz_base
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_nefsens as nef
from pymc_nefsens.core.adapters.distributions import as_distribution
from pymc_nefsens.core.adapters.fit import read_fit

if importlib.util.find_spec("pymc_extras") is None:
    pytest.skip("pymc-extras is not installed", allow_module_level=True)

from pymc_extras.prior import Censored, Prior

pytestmark = pytest.mark.filterwarnings("error::pymc_nefsens.MismatchWarning")

SIZE, COORDS = (4, 2000), {"g": ["c", "a", "b"]}
Y = np.array([0.5, 2.0, -1.0])


def fit(**posterior):
    dims = {name: ["g"] for name, values in posterior.items() if values.ndim == 3}
    return arviz_base.from_dict({"posterior": posterior}, coords=COORDS, dims=dims)


def assert_derivative(sens, hyperparameter, exact):
    found, error = (sens[g]["b"].sel(hyperparameter=hyperparameter) for g in ("derivative", "mcse"))
    assert (abs(found - exact) < 4 * error).all()
    assert (error < 0.1 * np.abs(exact).max()).all()


@pytest.mark.parametrize("centered", [True, False])
@pytest.mark.parametrize("xdist", [False, True])
def test_a_hierarchy(centered, xdist):
    """b_mu ~ N(0, 1), b ~ N(b_mu, 1) and Y ~ N(b, 1)."""
    rng = np.random.default_rng(0)
    mu = rng.normal(Y.sum() / 5, 0.4**0.5, SIZE)
    b = rng.normal((mu[..., None] + Y) / 2, 0.5**0.5)
    idata = fit(b_mu=mu, b=b, b_offset=b - mu[..., None])
    prior = Prior("Normal", mu=Prior("Normal", mu=0, sigma=1), sigma=1, dims="g", centered=centered)
    with pm.Model(coords=COORDS):
        b = prior.create_variable("b", xdist=xdist)
        pm.Normal("y", b.values if xdist else b, 1, observed=Y)
        assert_derivative(nef.sensitivity(idata), "b_mu.mu", 0.2)
    assert_derivative(nef.sensitivity(idata, priors={"b": prior}), "b_mu.mu", 0.2)


def test_a_transform():
    raw = np.random.default_rng(0).normal(0, 0.5, (*SIZE, 3))
    idata = fit(b_raw=raw, b=np.exp(raw))
    prior = Prior("Normal", mu=0, sigma=0.5, transform="exp", dims="g")
    with pm.Model(coords=COORDS):
        prior.create_variable("b")
        assert_derivative(nef.sensitivity(idata), "b_raw.mu", np.exp(1 / 8))
    assert_derivative(nef.sensitivity(idata, priors={"b": prior}), "b_raw.mu", np.exp(1 / 8))


@pytest.mark.parametrize("dims", [(), ("g",)])
def test_a_censored_prior(dims):
    idata = fit(b=np.random.default_rng(0).normal(1, 2, (*SIZE, *[3] * len(dims))).clip(0))
    prior = Censored(Prior("Normal", mu=1, sigma=2, dims=dims), lower=0)
    with pm.Model(coords=COORDS):
        prior.create_variable("b")
        assert_derivative(nef.sensitivity(idata), "b.mu", stats.norm.cdf(0.5))
    assert_derivative(nef.sensitivity(idata, priors={"b": prior}), "b.mu", stats.norm.cdf(0.5))


def test_a_plain_prior_broadcasts_and_may_be_edited_between_calls():
    idata = fit(b=np.random.default_rng(0).gamma(3, 1 / 2, (*SIZE, 3)))
    priors = {"b": Prior("Gamma", alpha=3, beta=2)}
    assert_derivative(nef.sensitivity(idata, priors=priors), "b.beta", -3 / 4)
    assert read_fit(idata, None, priors)[1] is read_fit(idata, None, priors)[1]
    priors["b"].parameters["beta"] = 5
    assert nef.hyperparameters(read_fit(idata, None, priors)[1]).loc["b.beta", "value"] == 5


def test_dims_match_by_name():
    means = np.array([[0.0, 1.0], [2.0, 3.0]])
    draws = np.random.default_rng(0).normal(means.T, 1, (*SIZE, 2, 2))
    idata = arviz_base.from_dict({"posterior": {"b": draws}}, dims={"b": ["column", "row"]})
    priors = {"b": Prior("Normal", mu=means, sigma=1, dims=("row", "column"))}
    # With the means in the other order, this would be off by 2 for half of the elements.
    derivative = nef.sensitivity(idata, priors=priors)["derivative"]["b"]
    assert abs(derivative.sel(hyperparameter="b.sigma")).max() < 0.3


def test_only_a_prior_with_constant_arguments_is_a_distribution():
    gamma = as_distribution(Prior("Gamma", alpha=2, beta=3))
    assert pm.logp(gamma, 1.0).eval(mode="FAST_COMPILE") == pytest.approx(np.log(9) - 3)
    for other in (Prior("Normal", sigma=Prior("HalfNormal")), Prior("Normal", transform="exp")):
        assert as_distribution(other) is other


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"b": Prior("Normal", dims="h")}, r"has the dims \('h',\), but its draws have \('g',\)"),
        ({"b": Prior("Normal", mu=xr.DataArray(Y, dims="g"), dims="g")}, "holds a DataArray"),
        ({"b": Prior("Normal", transform="exp", dims="g")}, "no posterior variable 'b_raw'"),
        (
            {"b": Prior("Normal", mu=Prior("Normal"), dims="g"), "b_mu": Prior("Normal")},
            "already states that of 'b_mu'",
        ),
    ],
)
def test_bad_priors_are_refused(priors, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nef.sensitivity(fit(b=np.ones((*SIZE, 3)), b_mu=np.ones(SIZE)), priors=priors)
