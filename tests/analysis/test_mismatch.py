"""Draws that are not the model's get no verdict, and those that are its own are not doubted."""

import warnings

import numpy as np
import pymc as pm
import pytensor
import pytest
import xarray as xr
from scipy import special, stats

import pymc_nefsens as nef
from pymc_nefsens.analysis.mismatch import MismatchWarning, mismatch
from pymc_nefsens.api.prepare import prepare
from tests.analysis.exact_posteriors import (
    COUNTS,
    autoregressive,
    posterior,
    rate_draws,
    rate_model,
    rate_posterior,
)

RNG = np.random.default_rng
USUAL = (4, 1000)


def found(idata, model):
    return mismatch(prepare(idata, model))


def with_stats(idata, library="pymc", **stats):
    variables = {name: (("chain", "draw"), values) for name, values in stats.items()}
    idata["sample_stats"] = xr.Dataset(variables, attrs={"inference_library": library})
    return idata


def rate_lp(idata):
    """The log-density of log(rate), up to a constant."""
    rate = idata["posterior"]["rate"].values.astype(float)
    return rate_posterior().logpdf(rate) + np.log(rate) + 123.0


def test_no_function_gives_a_verdict_or_a_number():
    idata, edited = rate_draws(USUAL), rate_model(alpha=6.0)
    with pytest.warns(MismatchWarning, match="rate are too low.*Sample again"):
        table = nef.summary(nef.sensitivity(idata, model=edited))
    assert set(table["verdict"]) == {"unreliable"}
    assert table["reason"].str.contains("not from this model's posterior").all()
    with pytest.warns(MismatchWarning):
        result = nef.reweight(idata, {"rate.alpha": [6.0, 6.1]}, model=edited, refit=True)
    assert result["estimate"]["rate"].isnull().all()
    assert not result["diagnostics"]["refitted"].any()
    with pytest.warns(MismatchWarning):
        point = nef.tipping_point(idata, "rate", 3.6, "rate.alpha", model=edited)
    assert not point.found
    assert "not from this model's posterior" in repr(point)
    with pytest.raises(ValueError, match="not from this model's posterior"):
        nef.plot_response(idata, "rate", "rate.alpha", model=edited)


@pytest.mark.parametrize("sampler", ["pymc", "nutpie"])
def test_a_samplers_own_log_density_shows_a_small_edit(sampler):
    options = {"draws": 100, "tune": 100, "chains": 1, "random_seed": 1, "progressbar": False}
    idata = pm.sample(model=rate_model(), nuts_sampler=sampler, **options)
    assert not found(idata, rate_model())
    assert "stored log-density" in found(idata, rate_model(alpha=2.05))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_stored_log_density_of_either_sign_and_precision(sign, dtype):
    idata = rate_draws(USUAL)
    lp = (sign * (rate_lp(idata) + 1e4)).astype(dtype)
    idata = with_stats(posterior(rate=idata["posterior"]["rate"].values.astype(dtype)), lp=lp)
    assert not found(idata, rate_model())
    assert "stored log-density" in found(idata, rate_model(beta=1.1))


def test_a_posterior_that_was_narrowed_alone_meets_its_own_log_densities():
    idata = rate_draws(USUAL)
    idata = with_stats(idata, lp=rate_lp(idata))
    stats = idata["sample_stats"].to_dataset().assign_coords(idata["posterior"].coords)
    narrowed = idata["posterior"].to_dataset().isel(chain=[2, 0], draw=slice(None, 100, -3))
    idata = xr.DataTree.from_dict({"posterior": narrowed, "sample_stats": stats})
    assert not found(idata, rate_model())
    assert "stored log-density" in found(idata, rate_model(alpha=2.05))


@pytest.mark.parametrize(("library", "other"), [("pymc", "accept"), ("cmdstanpy", "energy")])
def test_a_stored_value_that_proves_nothing_leaves_the_draws_to_decide(library, other):
    """Another step method moved the draw afterwards, or the sampler has other transforms."""
    noise = RNG(0).normal(size=USUAL)
    idata = with_stats(rate_draws(USUAL), library, lp=noise, **{other: noise})
    assert not found(idata, rate_model())
    assert "too low" in found(idata, rate_model(alpha=6.0))


def test_an_edit_of_the_data_in_place_is_noticed():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=pm.Data("counts", COUNTS))
        idata = rate_draws(USUAL)
        assert not found(idata, model)
        pm.set_data({"counts": COUNTS + 2})
        assert found(idata, model)


def regression(size, correlation):
    rng = RNG(size)
    x = correlation * rng.normal(size=(4 * size, 1)) + rng.normal(size=(4 * size, size))
    y, precision = rng.normal(size=4 * size), x.T @ x + np.eye(size)
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Normal("b", 0, 1, shape=size), 1, observed=y)
    return model, np.linalg.solve(precision, x.T @ y), precision


@pytest.mark.parametrize(("size", "correlation"), [(2, 3.0), (10, 1.0), (100, 0.5)])
def test_mean_field_draws_have_the_wrong_correlations(size, correlation):
    model, mean, precision = regression(size, correlation)
    independent = RNG(0).normal(mean, np.diag(precision) ** -0.5, (*USUAL, size))
    assert "correlations" in found(posterior(b=independent), model)


@pytest.mark.parametrize("rho", [0.0, 0.9])
def test_right_draws_of_many_parameters_are_not_doubted(rho):
    model, mean, precision = regression(40, 1.0)
    root = np.linalg.cholesky(np.linalg.inv(precision))
    for seed in range(10):
        draws = mean + autoregressive(RNG(seed), rho, (*USUAL, 40)) @ root.T
        assert not found(posterior(b=draws), model)


def test_one_edited_element_among_many():
    observed = RNG(0).normal(0, 2**0.5, 300)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b", np.arange(300) == 7, 1), 1, observed=observed)
    assert found(posterior(b=RNG(1).normal(observed / 2, 0.5**0.5, (*USUAL, 300))), model)


def test_an_intercept_that_was_rewritten_after_sampling():
    """Bambi samples with centred predictors, and then gives the intercept at x = 0."""
    x = np.linspace(10, 20, 20)
    with pm.Model() as model:
        mean = pm.Normal("Intercept", 0, 1) + pm.Normal("x", 0, 1) * (x - 15)
        pm.Normal("y", mean, 1, observed=np.zeros(20))
    a, b = RNG(0).normal(size=(2, *USUAL)) / np.sqrt([[[21]], [[1 + 20 * x.var()]]])
    assert not found(posterior(Intercept=a, x=b), model)
    idata = posterior(Intercept=a - 15 * b, x=b)
    idata["posterior"].attrs["modeling_interface"] = "bambi"
    assert "pass the bambi.Model itself" in found(idata, model)


def jump(rng):
    x = pm.Normal("x")
    pm.Potential("jump", pm.math.switch(x > 0, np.log(9), 0))
    return {"x": np.abs(rng.normal(size=USUAL)) * rng.choice([-1, 1], USUAL, p=[0.1, 0.9])}


def wall(rng):
    x = pm.Normal("x", shape=2)
    pm.Potential("order", pm.math.switch(x[0] < x[1], 0, -np.inf))
    return {"x": np.sort(rng.normal(size=(*USUAL, 2)))}


def untransformed(rng):
    pm.Exponential("x", 1, default_transform=None)
    return {"x": rng.exponential(size=USUAL)}


def circle(rng):
    pm.VonMises("x", 3, 0.5)
    return {"x": rng.vonmises(3, 0.5, USUAL)}


def funnel(rng):
    pm.Normal("x", 0, pm.LogNormal("tau", 0, 2), shape=5)
    tau = rng.lognormal(0, 2, USUAL)
    return {"tau": tau, "x": tau[..., None] * rng.normal(size=(*USUAL, 5))}


def cauchy(rng):
    pm.Cauchy("x", 0, 1, shape=3)
    return {"x": rng.standard_cauchy((*USUAL, 3))}


def discrete(rng):
    pm.Poisson("n", pm.Gamma("rate", 4, 1))
    pm.Bernoulli("z", 0.02, shape=3)
    rate = rng.gamma(4, size=USUAL)
    return {"rate": rate, "n": rng.poisson(rate), "z": rng.binomial(1, 0.02, (*USUAL, 3))}


def index(rng):
    z = pm.Categorical("z", [0.2, 0.3, 0.5], shape=4)
    pm.Normal("x", pm.Data("centres", [0.0, 1.0, 5.0])[z], 1)
    z = rng.choice(3, (*USUAL, 4), p=[0.2, 0.3, 0.5])
    return {"z": z, "x": rng.normal(np.array([0, 1, 5])[z])}


def atoms(rng):
    pm.Censored("x", pm.Normal.dist(pm.Normal("mu")), 0, None, default_transform=None)
    pm.HurdleGamma("cost", 0.6, 2, 1, default_transform=None)
    mu, cost = rng.normal(size=USUAL), rng.gamma(2, size=USUAL) * (rng.random(USUAL) < 0.6)
    return {"mu": mu, "x": rng.normal(mu).clip(0), "cost": cost}


def batch_in_a_potential(rng):
    y = rng.normal(size=100)
    batch = pm.Minibatch(y, batch_size=10)
    pm.Potential("fit", 10 * pm.logp(pm.Normal.dist(pm.Flat("mu")), batch).sum())
    return {"mu": rng.normal(y.mean(), 0.1, USUAL)}


def underflow(rng):
    pm.Dirichlet("w", np.full(3, 0.002))
    return {"w": special.softmax(np.log(rng.random((*USUAL, 3))) / 0.002, -1)}


def two_modes(rng):
    pm.NormalMixture("x", [0.9, 0.1], [0, 50], 1)
    return {"x": rng.normal(50 * (rng.random(USUAL) < 0.1))}


@pytest.mark.parametrize(
    "build",
    [
        *(jump, wall, untransformed, circle, funnel, cauchy, discrete, index, atoms),
        *(batch_in_a_potential, underflow, two_modes),
    ],
)
def test_right_draws_that_fool_a_plain_stein_test(build):
    with pm.Model() as model, warnings.catch_warnings(action="error", category=RuntimeWarning):
        assert not found(posterior(**build(RNG(0))), model)


@pytest.mark.parametrize(
    ("prior", "values"),
    [
        (lambda: pm.Bernoulli("z", 0.3), 2),
        (lambda: pm.Categorical("z", [0.2, 0.6, 0.2]), 3),
        (lambda: pm.DiscreteUniform("z", 0, 200), 20),
    ],
)
def test_a_discrete_prior_that_was_edited(prior, values):
    with pm.Model() as model:
        prior()
    assert "those of z" in found(posterior(z=RNG(0).integers(values, size=USUAL)), model)


def test_slow_chains_are_not_blamed_on_the_model():
    with pm.Model() as model:
        pm.Normal("x", shape=50)
    for seed in range(10):
        assert not found(posterior(x=autoregressive(RNG(seed), 0.998, (*USUAL, 50))), model)


def test_a_constraint_that_was_removed_leaves_the_log_density_as_it_was():
    x = np.abs(RNG(0).normal(size=USUAL))
    with pm.Model():
        pm.Normal("x")
        table = nef.summary(nef.sensitivity(with_stats(posterior(x=x), lp=-(x**2) / 2)))
    assert table["reason"].str.contains("lies beyond the draws").all()


def test_a_deterministic_that_was_edited():
    idata = rate_draws(USUAL)
    idata["posterior"]["total"] = 2 * idata["posterior"]["rate"]
    with rate_model() as model:
        pm.Deterministic("total", 2.1 * model["rate"])
        assert list(nef.sensitivity(idata, var_names="rate")["estimate"]) == ["rate"]
        with pytest.raises(ValueError, match="'total' are not what the model computes"):
            nef.reweight(idata, {"rate.alpha": [3]})


def test_a_dimension_may_be_called_point():
    with pm.Model(coords={"point": range(2)}) as model:
        pm.Normal("x", dims="point")
    assert not found(posterior({"x": ["point"]}, x=RNG(0).normal(size=(*USUAL, 2))), model)


@pytest.mark.parametrize("transform", [{}, {"default_transform": None}])
def test_a_support_that_was_narrowed(transform):
    with pm.Model() as model:
        pm.Uniform("u", 0, 1, **transform)
    assert found(posterior(u=RNG(0).uniform(0, 2, USUAL)), model)


def test_a_model_without_its_likelihood_is_not_refitted():
    with pm.Model() as model:
        pm.Gamma("rate", 2, 1)
    options = {"settings": {"rate.alpha": [90]}, "model": model, "refit": True}
    with pytest.warns(MismatchWarning, match="The model has no data"):
        assert nef.reweight(rate_draws(USUAL), **options)["estimate"]["rate"].isnull()
    # These draws cannot be told from the prior's.
    with pytest.warns(UserWarning, match="would only give its prior"):
        result = nef.reweight(posterior(rate=RNG(0).gamma(2, size=USUAL)), **options)
    assert result["estimate"]["rate"].isnull()


def test_a_minibatch_stands_for_all_the_data():
    y = RNG(0).normal(1, 1, 1000)
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 1, initval=0.3)
        pm.Normal("y", mu, 1, observed=pm.Minibatch(y, batch_size=20), total_size=1000)
    exact = stats.norm(y.sum() / 1001, 1001**-0.5).rvs(USUAL, random_state=0)
    assert not found(posterior(mu=exact), model)
    assert found(posterior(mu=exact + 0.02), model)


def test_a_solver_that_fails_far_from_the_draws():
    @pytensor.wrap_py(itypes=[pytensor.tensor.dscalar], otypes=[pytensor.tensor.dvector])
    def solver(mu):
        if abs(mu) > 5:
            raise ValueError("did not converge")
        return np.full(3, mu)

    with pm.Model() as model:
        pm.Normal("y", solver(pm.Normal("mu", 0, 1)), 1, observed=[1.0, 2, 3])
    idata = posterior(mu=RNG(0).normal(1.5, 0.5, USUAL))
    result = nef.reweight(idata, {"mu.mu": [1.0]}, model=model)
    assert result["estimate"]["mu"].item() == pytest.approx(1.75, abs=0.04)
    assert found(posterior(mu=RNG(0).normal(2, 0.5, USUAL)), model)


def test_in_single_precision():
    with pytensor.config.change_flags(floatX="float32"):
        idata = posterior(rate=rate_posterior().rvs(USUAL, random_state=0).astype("float32"))
        assert not found(idata, rate_model())
        assert found(idata, rate_model(alpha=6.0))


@pytest.mark.parametrize("has_lp", [True, False])
def test_a_mixture_that_was_edited(has_lp):
    x, family = [0.2, 0.4, 0.7, 1.1, 2.4, 3.2, 8.0, 12.1, 32.5, 36.7], nef.families.Exponential()
    typed = {"x": x, "family": family, "k": 2, "m": 0.5, "mu0": 3.0}
    idata = nef.sample(2000, model=nef.mixture_model(**typed), random_seed=1, progressbar=False)
    if not has_lp:
        del idata["sample_stats"]
    assert not found(idata, nef.mixture_model(**typed))
    for edit in ({"mu0": 10.0}, {"family": nef.families.Gamma(3)}):
        assert found(idata, nef.mixture_model(**typed | edit))


def test_draws_from_a_minor_mode_of_a_conjugate_mixture():
    """Three clusters share two means, which is far better done by merging the upper two."""
    x, counts = np.array([0.0, 16, 30]), np.array([50, 50, 50])
    model = nef.mixture_model(x, nef.families.Normal(1.0), 2, 1e-3, 15.0, counts=counts)

    def draws(first):
        sizes = np.array([counts[:first].sum(), counts[first:].sum()])
        totals = np.add.reduceat(counts * x, [0, first])
        mu = RNG(0).normal((totals + 0.015) / (sizes + 1e-3), sizes**-0.5, (*USUAL, 2))
        return posterior(w=RNG(1).dirichlet(1 + sizes, USUAL), mu=mu)

    assert not found(draws(1), model)
    assert "never visit modes that hold about 100%" in found(draws(2), model)
