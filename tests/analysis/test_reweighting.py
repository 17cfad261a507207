from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pymc_nefsens as nef
from pymc_nefsens.analysis.hyperparameters.selection import select_to_set
from tests.analysis.exact_posteriors import (
    SIZE,
    assert_right_or_refused,
    autoregressive,
    means_fit,
    posterior,
    rate_draws,
    rate_model,
    rate_posterior,
    scaled_fit,
    scaled_posterior,
)

MODEL = rate_model()


def assert_estimate(result, name, exact, largest_mcse):
    found, mcse = result["estimate"][name].values, result["mcse"][name].values
    assert np.all(mcse <= largest_mcse)
    assert np.all(np.abs(found - exact) <= 4 * mcse), (found, mcse, exact)


def test_several_hyperparameters_at_once(tmp_path):
    alpha, beta = np.array([1, 2, 5]), np.array([1.5, 1, 2])
    quantities = {"above": lambda p: p["rate"] > 4}
    settings = {"rate.alpha": alpha, "rate.beta": beta}
    result = nef.reweight(rate_draws(), settings, model=MODEL, quantities=quantities)
    assert_estimate(result, "rate", rate_posterior(alpha, beta).mean(), 0.01)
    assert_estimate(result, "above", rate_posterior(alpha, beta).sf(4), 0.005)
    result.to_netcdf(tmp_path / "result.nc")
    xr.testing.assert_equal(xr.load_datatree(tmp_path / "result.nc"), result)


def test_one_element_of_a_common_hyperparameter():
    idata, model = means_fit()
    result = nef.reweight(idata, {"mu.mu[b$]": 1.0}, model=model)
    assert_estimate(result, "mu", [[0.5], [1.5], [2]], 0.02)


def test_errors_allow_for_weights_and_autocorrelation():
    runs, dist = 600, scaled_posterior()
    noise = autoregressive(np.random.default_rng(0), 0.7, (4, 1000, runs))
    with pm.Model():
        pm.Normal("y", pm.Normal("theta", 0, 1), 1, observed=2.0)
        # The runs share their weights, and each has noise of its own.
        theta = dist.mean() + dist.std() * noise[..., 0]
        idata = posterior(theta=theta, noise=noise[..., 1:])
        result = nef.reweight(idata, {"theta.mu": [1.0]}, var_names="noise")
    assert (
        0.92 <= (abs(result["estimate"]["noise"]) < 1.96 * result["mcse"]["noise"]).mean() <= 0.98
    )


def test_a_hyperparameter_inside_a_deterministic():
    idata, model = scaled_fit(SIZE)
    scales = np.array([0.7, 1.3])
    result = nef.reweight(
        idata, {"scale": scales}, model=model, quantities={"q": lambda p: p["theta"] ** 2}
    )
    assert_estimate(result, "theta", scaled_posterior(scales).mean(), 0.01)
    assert_estimate(result, "is_large", scaled_posterior(scales).sf(1.5), 0.01)
    assert_estimate(result, "q", scaled_posterior(scales).moment(2), 0.02)


def test_a_discrete_prior_has_no_tail_to_fit():
    with pm.Model():
        pm.Bernoulli("z", 0.3)
        idata = posterior(z=np.random.default_rng(0).binomial(1, 0.3, SIZE))
        assert_estimate(nef.reweight(idata, {"z.p": [0.1, 0.8]}), "z", [0.1, 0.8], 0.005)


@pytest.mark.parametrize("far", [60.0, 1e6])
def test_unreliable_weights_give_no_estimate(far):
    with pytest.warns(UserWarning, match=r"No estimate at rate.alpha=.*Pareto k"):
        result = nef.reweight(rate_draws(), {"rate.alpha": [3, far]}, model=MODEL)
    assert result["estimate"]["rate"].isnull().values.tolist() == [False, True]
    assert result["diagnostics"]["pareto_k"][1] > 0.7
    assert "Pareto k" in result["reason"]["rate"].values[1]


def test_a_small_change_is_reachable_however_heavy_the_scores_tail():
    """The score is about 1 / p, whose Pareto index is 1, yet no weight exceeds exp(0.1)."""
    draws = np.random.default_rng(0).uniform(size=SIZE)
    with pm.Model():
        pm.Potential("tilt", pm.Data("c", 0.0) / (pm.Uniform("p", 0, 1) + 1e-6))
        result = nef.reweight(posterior(p=draws), {"c": [1e-7]})
    assert_estimate(result, "p", 0.5, 0.003)


@pytest.mark.parametrize("is_data", [False, True])
def test_a_support_may_shrink_but_not_grow(is_data):
    idata = posterior(u=np.random.default_rng(0).uniform(0, 2, SIZE))
    with pm.Model(), pytest.warns(UserWarning, match="support of 'u' may grow"):
        pm.Uniform("u", 0, 4 - pm.Data("c", 2.0) if is_data else 2)
        settings = {"c": [3, 1.9, 3.999]} if is_data else {"u.upper": [1, 2.1, 0.001]}
        result = nef.reweight(idata, settings)
    np.testing.assert_allclose(result["estimate"]["u"], [0.5, np.nan, np.nan], atol=0.01)


def test_draws_in_doubt_are_reported():
    with pytest.warns(UserWarning, match="rate is unreliable: too few effective draws"):
        nef.reweight(rate_draws((2, 80)), {"rate.alpha": [2.1]}, model=MODEL)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "settings must map"),
        ({"rate.alpha": [1, 2], "rate.beta": [1]}, "lists of one length"),
        ({"rate.alpha": []}, "lists of one length"),
        ({"rate.alpha": [1, np.nan]}, "rate.alpha.*missing"),
        ({"rate.alpha": [-0.5]}, "rate.alpha=-0.5 is not valid"),
        ({"alpha": [1]}, "no hyperparameter 'alpha'"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        nef.reweight(rate_draws(), settings, model=MODEL, refit=True)


@pytest.fixture(scope="module")
def mixture():
    def build(m=1.0, mu0=6.0):
        return nef.mixture_model([1, 2, 2, 3, 14, 17, 20], nef.families.Poisson(), 2, m, mu0)

    return build, nef.sample(5000, model=build(), random_seed=1, progressbar=False)


def test_reweighted_and_refitted_curves_agree_with_fits_of_their_own(mixture):
    build, idata = mixture
    values = [4.0, 8.0, 60.0]
    result = nef.reweight(idata, {"mu.mu0": values}, model=build(), refit=True, random_seed=1)
    assert result["diagnostics"]["refitted"].values.tolist() == [False, False, True]
    for i, mu0 in enumerate(values):
        fit = nef.sample(20_000, model=build(mu0=mu0), random_seed=2, progressbar=False)
        own = result.isel(setting=i)
        gap = own["estimate"]["mu"] - fit["posterior"]["mu"].mean(("chain", "draw"))
        assert (abs(gap) < 5 * own["mcse"]["mu"]).all()


def test_an_executor_gives_the_same_refits(mixture):
    build, idata = mixture
    options = {"model": build(), "refit": True, "random_seed": 1, "sample_kwargs": {"draws": 1000}}
    local = nef.reweight(idata, {"mu.mu0": [60, 90]}, **options)
    with ThreadPoolExecutor(1) as pool:
        assert nef.reweight(idata, {"mu.mu0": [60, 90]}, executor=pool, **options).identical(local)


def test_one_label_cannot_be_refitted_with_a_prior_of_its_own(mixture):
    build, idata = mixture
    with pytest.warns(UserWarning, match="no refit can tie a prior to a label"):
        result = nef.reweight(idata, {"mu.mu0[0]": [90]}, model=build(), refit=True, random_seed=1)
    assert result["estimate"]["mu"].isnull().all()


@pytest.mark.filterwarnings("ignore:Data in y contains missing values")
def test_the_copy_for_a_refit_is_the_model_as_it_would_have_been_typed():
    def build(eta=2, rate=1, upper=3, s=1.0, centre=0, noise=1):
        with pm.Model(coords={"side": ["l", "r"]}) as model:
            s = pm.Data("s", s)
            chol, _, _ = pm.LKJCholeskyCov("L", n=2, eta=eta, sd_dist=pm.Exponential.dist(rate))
            with pm.Model("inner"):
                b = pm.MvNormal("b", [centre, 1], chol=chol, dims="side", initval=[0.5, 0.2])
            u = pm.Uniform("u", 0, upper)
            pm.Potential("ridge", -s * u**2)
            mean = pm.Deterministic("mean", s * b + u, dims="side")
            pm.Normal("y", mean, noise, observed=np.array([1.0, np.nan]))
        return model

    model = build()
    settings = {
        "L.eta": 1.5,
        "L.sd_dist.lam": 2.5,
        "u.upper": 7,
        "s": 0.3,
        "inner::b.mu[l]": 2,
        "y.sigma": 4,
    }
    changed = select_to_set(model, list(settings)).changed_model(settings)
    point = {
        "L_cholesky-cov-packed__": [0.1, 0.2, -0.3],
        "inner::b": [1, 2],
        "u_interval__": 0.4,
        "y_unobserved": [0.7],
    }
    copy, typed, original, fresh = (
        each.compile_logp(mode="FAST_COMPILE")(point)
        for each in (changed, build(*settings.values()), model, build())
    )
    assert copy == pytest.approx(typed)
    assert original == fresh != pytest.approx(typed)


def test_a_discrete_support_may_shrink():
    with pm.Model():
        pm.DiscreteUniform("k", 0, 20)
        idata = posterior(k=np.random.default_rng(0).integers(21, size=SIZE))
        assert_estimate(nef.reweight(idata, {"k.upper": [10]}), "k", 5, 0.05)
        with pytest.warns(UserWarning, match="support of 'k' may grow"):
            nef.reweight(idata, {"k.upper": [21]})


def test_weights_that_mix_badly_are_reported():
    rng = np.random.default_rng(0)
    idata = posterior(a=rng.normal(size=SIZE), b=rng.normal(np.arange(4)[:, None] / 2, 0.5, SIZE))
    with pm.Model(), pytest.warns(UserWarning, match="a is unreliable: the chains disagree"):
        pm.Normal("a", 0, 1)
        pm.Normal("b", 0, 1)
        result = nef.reweight(idata, {"b.mu": [0.0, 0.5]}, var_names="a")
        assert "chains disagree" in nef.tipping_point(idata, "a", 0.5, "b.mu").reason
    assert (result["reason"]["a"] != "").values.tolist() == [False, True]


@pytest.mark.parametrize("limit", [8, 12])
def test_an_event_that_few_draws_show_is_reported(limit):
    options = {"model": MODEL, "quantities": {"high": lambda p: p["rate"] > limit}}
    with pytest.warns(UserWarning, match="high is unreliable: too few effective draws"):
        nef.reweight(rate_draws(), {"rate.alpha": [6]}, **options)
    with pytest.warns(UserWarning, match="high is unreliable: too few effective draws"):
        nef.tipping_point(rate_draws(), "high", 0.01, "rate.alpha", **options)


@pytest.mark.filterwarnings("ignore:No estimate")
def test_a_tail_that_has_barely_begun_gives_no_wrong_estimate():
    """Under m = 0.001 a component is often empty, which the draws hardly show: mu[0] is 1.56."""
    minutes = nef.datasets.insulating_fluid()["minutes"]
    with nef.mixture_model(minutes, nef.families.Exponential(), k=2, m=0.05, mu0=1.0):
        for seed in range(8):
            idata = nef.sample(1000, chains=4, random_seed=seed, progressbar=False)
            assert_right_or_refused(nef.reweight(idata, {"mu.m": [0.001]}), "mu", 1.56, 0)


def test_a_seed_in_sample_kwargs_is_refused_before_any_refit():
    with pytest.raises(ValueError, match=r"Pass \['random_seed'\] to the function itself"):
        nef.reweight(
            rate_draws(), {"rate.alpha": [3]}, model=rate_model(), sample_kwargs={"random_seed": 1}
        )
