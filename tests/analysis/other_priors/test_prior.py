"""Priors of another family, or on another scale, against quadrature and closed forms."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import special, stats

import pymc_nefsens as nef
from pymc_nefsens.analysis.other_priors.perturbation import OtherPriors
from pymc_nefsens.api.prepare import prepare
from tests.analysis.exact_posteriors import (
    COUNTS,
    SIZE,
    means_fit,
    posterior,
    rate_draws,
    rate_model,
    scaled_fit,
)

GROUPS = {"estimate": "mcse", "sd": "sd_mcse", "lower": "lower_mcse", "upper": "upper_mcse"}
RNG = np.random.default_rng
Y = np.array([0.5, -1.2, 0.8, 2.0, -0.3, 1.1, -0.9, 0.2])


def on_grid(grid, log_density):
    p = special.softmax(log_density)
    ends = np.interp([0.025, 0.975], p.cumsum() - p / 2, grid)
    return [p @ grid, np.sqrt(p @ (grid - p @ grid) ** 2), *ends]


def assert_figures(result, name, exact, **selection):
    for (group, error), truth in zip(GROUPS.items(), exact, strict=True):
        found, mcse = (result[g][name].isel(selection).item() for g in (group, error))
        assert abs(found - truth) < 4 * mcse < 0.6 * exact[1], (group, found, mcse, truth)


def precision_fit():
    with pm.Model() as model:
        sd = pm.Deterministic("sd", pm.Gamma("precision", 1, 1) ** -0.5)
        pm.Normal("y", 0, sd, observed=Y)
    precision = RNG(0).gamma(1 + len(Y) / 2, 1 / (1 + Y @ Y / 2), SIZE)
    return posterior(precision=precision, sd=precision**-0.5), model


def sd_figures(law):
    grid = np.linspace(0.01, 30, 60_000)
    return on_grid(grid, law.logpdf(grid) + stats.norm.logpdf(Y[:, None], 0, grid).sum(0))


def changed(idata, model, setting):
    return OtherPriors(prepare(idata, model), [setting]).changed_model(setting)


def test_another_family_with_its_evidence(tmp_path):
    grid = np.linspace(1e-4, 30, 60_000)
    fit = stats.poisson.logpmf(COUNTS[:, None], grid).sum(0)
    others = {
        "a/b": {"rate": pm.HalfNormal.dist(3)},
        "narrow": {"rate": pm.Uniform.dist(2, 4)},
        "number": {"rate.alpha": 3},
    }
    result = nef.reweight(rate_draws(), others, model=rate_model())
    present = fit + stats.gamma(2).logpdf(grid)
    for i, law in enumerate([stats.halfnorm(0, 3), stats.uniform(2, 2), stats.gamma(3)]):
        assert_figures(result, "rate", on_grid(grid, fit + law.logpdf(grid)), setting=i)
        exact = special.logsumexp(fit + law.logpdf(grid)) - special.logsumexp(present)
        own = result["diagnostics"].isel(setting=i)
        assert abs(own["log_evidence_ratio"] - exact) < 4 * own["log_evidence_ratio_mcse"] < 0.04
    assert_figures(result["present"], "rate", on_grid(grid, present))
    result.to_netcdf(tmp_path / "result.nc")
    reopened = xr.load_datatree(tmp_path / "result.nc")
    xr.testing.assert_equal(reopened, result)
    assert repr(nef.summary(reopened)) == repr(nef.summary(result))


def test_a_prior_on_the_sd_of_a_precision():
    idata, model = precision_fit()
    result = nef.reweight(idata, {"sd": pm.HalfNormal.dist(1)}, model=model)
    assert_figures(result, "sd", sd_figures(stats.halfnorm()))


def test_a_prior_on_the_odds_of_each_element():
    """Odds that are BetaPrime(3, 2) belong to a probability that is Beta(3, 2)."""
    with pm.Model():
        p = pm.Beta("p", 1, 1, shape=2)
        pm.Deterministic("odds", p / (1 - p))
        pm.Binomial("y", 10, p, observed=[2, 6])
        idata = posterior(p=RNG(0).beta([3, 7], [9, 5], (*SIZE, 2)))
        beta_prime = pm.CustomDist.dist(logp=lambda x: pt.log(x) + pt.log(x / (1 + x) ** 5))
        result = nef.reweight(idata, {"odds": beta_prime})
    for i, law in enumerate([stats.beta(5, 10), stats.beta(9, 6)]):
        assert_figures(result, "p", [law.mean(), law.std(), *law.interval(0.95)], p_dim_0=i)
    assert result["diagnostics"]["log_evidence_ratio"].isnull()


def test_a_prior_that_depends_on_a_later_variable_and_on_a_number_that_is_set():
    """With no data, the figures are those of the new prior: theta is Normal(0.5, 0.8² + 0.3²)."""
    with pm.Model() as model:
        pm.Normal("theta", 0, 1.5)
        mu, width = pm.Normal("mu", 0, 0.3), pm.Data("width", 1.0)
    idata = posterior(theta=RNG(0).normal(0, 1.5, SIZE), mu=RNG(1).normal(0, 0.3, SIZE))
    law = stats.norm(0.2, 0.73**0.5)
    for prior in (pm.Normal.dist(mu, width), lambda v: pm.Normal.dist(v["mu"], v["width"])):
        result = nef.reweight(idata, {"theta": prior, "mu.mu": [0.2], "width": 0.8}, model=model)
        assert_figures(result, "theta", [law.mean(), law.std(), *law.interval(0.95)])
    copy = changed(idata, model, {"theta": pm.Normal.dist(mu, width), "width": 0.8})
    logp = copy.compile_logp(mode="FAST_COMPILE")({"theta": 1.0, "mu": 0.4})
    assert logp == pytest.approx(stats.norm.logpdf([1, 0.4], [0.4, 0], [0.8, 0.3]).sum())
    assert width.get_value() == 1


def test_a_multivariate_prior_for_independent_means():
    idata, model = means_fit()
    cov = 0.7 * np.eye(3) + 0.3
    result = nef.reweight(idata, {"mu": pm.MvNormal.dist(np.zeros(3), cov)}, model=model)
    exact = np.linalg.solve(np.linalg.inv(cov) + np.eye(3), [1, 2, 4])
    assert (abs(result["estimate"]["mu"][:, 0] - exact) < 4 * result["mcse"]["mu"][:, 0]).all()


def test_a_discrete_prior_may_narrow_but_not_widen():
    with pm.Model(), pytest.warns(nef.ReweightingWarning, match="support of 'k' grows"):
        pm.DiscreteUniform("k", 0, 20)
        idata = posterior(k=RNG(0).integers(21, size=SIZE))
        result = nef.reweight(idata, {"k": [pm.Binomial.dist(10, 0.5), pm.Poisson.dist(5)]})
    np.testing.assert_allclose(result["estimate"]["k"], [5, np.nan], atol=0.06)
    assert (result["lower"]["k"][0], result["upper"]["k"][0]) == (2, 8)


@pytest.mark.parametrize(
    ("name", "prior", "law", "ends"),
    [
        ("sd", pm.Uniform.dist(0.5, 2), stats.uniform(0.5, 1.5), (0.25, 4)),
        ("sd", pm.HalfCauchy.dist(2), stats.halfcauchy(0, 2), (0, np.inf)),
        ("precision", pm.Uniform.dist(1, 3), stats.uniform(1, 2), (1, 3)),
    ],
)
def test_the_model_for_a_refit_has_the_new_density_and_support(name, prior, law, ends):
    copy = changed(*precision_fit(), {name: prior})
    rv, options = copy["precision"], {"mode": "FAST_COMPILE"}
    backward = copy.rvs_to_transforms[rv].backward
    found = backward(pt.as_tensor([-800.0, 0.3, 800.0]), *rv.owner.inputs).eval(**options)
    np.testing.assert_allclose(found[::2], ends)
    x = found[1]
    exact = law.logpdf(x**-0.5) + np.log(0.5 * x**-1.5) if name == "sd" else law.logpdf(x)
    logp = copy.compile_logp(jacobian=False, **options)({copy.value_vars[0].name: 0.3})
    assert logp == pytest.approx(exact + stats.norm.logpdf(Y, 0, x**-0.5).sum())


def test_a_wider_prior_on_another_scale_is_refitted():
    """The sd is Uniform(0, 1) at first, and a Gamma on the precision takes it beyond that."""
    with pm.Model():
        sd = pm.Uniform("sd", 0, 1)
        pm.Normal("y", 0, tau=pm.Deterministic("precision", sd**-2), observed=Y)
        first = stats.gamma((len(Y) - 1) / 2, scale=2 / (Y @ Y))
        precision = first.isf(first.sf(1) * RNG(0).random(SIZE))
        idata = posterior(sd=precision**-0.5, precision=precision)
        options = {"refit": True, "random_seed": 1, "sample_kwargs": {"cores": 1}}
        result = nef.reweight(idata, {"precision": pm.Gamma.dist(2, 3)}, **options)
    law = stats.gamma(2 + len(Y) / 2, scale=1 / (3 + Y @ Y / 2))
    assert_figures(result, "precision", [law.mean(), law.std(), *law.interval(0.95)])
    assert "support of 'precision' grows" in result["diagnostics"]["message"].item()
    assert result["diagnostics"]["log_evidence_ratio"].isnull()
    assert "Refitted: precision ~ Gamma(alpha=2, beta=3)." in repr(nef.summary(result))


def test_a_bound_that_is_passed_only_in_a_few_draws():
    """The present bound is below 0.01 in one draw of a hundred, and only there is it widened."""
    with pm.Model(), pytest.warns(nef.ReweightingWarning, match="support of 'u' grows"):
        top = pm.Uniform("top", 0, 1)
        pm.Uniform("u", 0, top)
        tops = RNG(0).random(SIZE)
        idata = posterior(top=tops, u=tops * RNG(1).random(SIZE))
        result = nef.reweight(idata, {"u": [pm.Uniform.dist(0, top / 2), pm.Uniform.dist(0, 0.01)]})
    np.testing.assert_allclose(result["estimate"]["u"], [0.125, np.nan], atol=0.005)


def test_an_ordering_stays_and_gives_no_evidence():
    with pm.Model() as model:
        pm.Normal("c", 0, 1, shape=2, transform=pm.distributions.transforms.ordered)
    idata, prior = posterior(c=np.sort(RNG(0).normal(size=(*SIZE, 2)))), pm.Uniform.dist(-1, 2)
    result = nef.reweight(idata, {"c": prior}, model=model)
    np.testing.assert_allclose(result["estimate"]["c"][:, 0], [0, 1], atol=0.04)
    assert result["diagnostics"]["log_evidence_ratio"].isnull()
    copy = changed(idata, model, {"c": prior})
    free = pt.as_tensor(RNG(0).normal(0, 2, (50, 2)))
    values = copy.rvs_to_transforms[copy["c"]].backward(free, *copy["c"].owner.inputs)
    assert (np.diff(np.c_[[-1] * 50, values.eval(mode="FAST_COMPILE"), [2] * 50]) >= 0).all()


@pytest.mark.parametrize("name", ["c", "e"])
def test_a_refit_can_start_where_there_are_no_draws(name):
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        pm.Deterministic("e", pt.exp(pm.Normal("c", shape=2, transform=ordered, initval=[-1, 1])))
    idata = posterior(c=np.sort(RNG(0).normal(size=(2, 50, 2))))
    copy = changed(idata, model, {name: pm.Uniform.dist(100, 130)})
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        assert np.isfinite(list(copy.point_logps().values())).all()


@pytest.mark.parametrize("case", ["flat before", "flat after", "potential", "unrelated"])
def test_the_evidence_needs_normalised_priors(case):
    with pm.Model():
        mu = pm.Flat("mu") if case == "flat before" else pm.Normal("mu", 0, 100)
        pm.Normal("y", mu, 1, observed=0.0)
        pm.Potential("p", -(mu**2) / 1e4 if case == "potential" else -(pm.Flat("z") ** 2) / 2)
        idata = posterior(mu=RNG(0).normal(size=SIZE), z=RNG(1).normal(size=SIZE))
        prior = pm.Flat.dist() if case == "flat after" else pm.Normal.dist(0, 10)
        result = nef.reweight(idata, {"mu": prior}, var_names="mu")
    exact = np.log(10_001 / 101) / 2 if case == "unrelated" else np.nan
    assert result["estimate"]["mu"].notnull()
    np.testing.assert_allclose(result["diagnostics"]["log_evidence_ratio"], exact, atol=0.001)


def test_a_new_prior_may_not_tell_labels_apart():
    """Each component holds one observation, so its mean is known in closed form."""
    with pm.Model():
        pm.NormalMixture("y", [0.5, 0.5], pm.Normal("mu", 0, 10, shape=2), 1, observed=[-9, 9])
        idata = posterior(mu=RNG(0).normal([-9 / 1.01, 9 / 1.01], 1.01**-0.5, (*SIZE, 2)))
        others = [pm.Normal.dist(0, 5), pm.Normal.dist([0, 1], 10)]
        with pytest.warns(nef.ReweightingWarning, match="tells apart components"):
            result = nef.reweight(idata, {"mu": others})
        one_label = nef.reweight(idata, {"mu.mu[1]": 1})
    exact = [[-9 / 1.04, np.nan], [9 / 1.04, np.nan]]
    np.testing.assert_allclose(result["estimate"]["mu"], exact, atol=0.03)
    assert result["diagnostics"]["log_evidence_ratio"][0].notnull()
    assert one_label["diagnostics"]["log_evidence_ratio"].isnull()


def test_priors_in_place_of_a_model():
    idata, _ = scaled_fit(SIZE)
    priors = {"z": pm.Normal.dist(0, 1), "theta": lambda v: pm.Normal.dist(v["is_large"], 1)}
    with pytest.raises(ValueError, match="present prior of 'is_large' is not known"):
        nef.reweight(idata, {"is_large": pm.Normal.dist()}, priors=priors)
    options = {"priors": {"z": priors["z"]}, "var_names": "z"}
    with pytest.warns(nef.ReweightingWarning, match="nothing can be refitted"):
        others = [pm.Normal.dist(1, 1), pm.Normal.dist(50, 1)]
        result = nef.reweight(idata, {"z": others}, refit=True, **options)
    np.testing.assert_allclose(result["estimate"]["z"], [1.5, np.nan], atol=0.03)
    assert result["diagnostics"]["log_evidence_ratio"].isnull().all()
    assert "Only the priors were given" in repr(nef.summary(result))
    point = nef.tipping_point(idata, "z", 1.25, "z.mu", priors=options["priors"])
    assert point.value == pytest.approx(0.5, abs=0.05) and "only the priors" in repr(point)


with pm.Model() as MODEL:
    X, S, P = pm.Normal("x", 0, 1), pm.HalfNormal("s", 1), pm.Beta("p", 2, 2)
    V, W = pm.Normal("v", X, 1, shape=3), pm.Dirichlet("w", np.ones(3))
    for name, graph in {
        "square": X**2,
        "far_turn": (X - 8) ** 2,
        "inverse": 1 / X,
        "clipped": pt.maximum(X, -9),
        "rounded": pt.round(X),
        "sum": X + S,
        "total": V.sum(),
        "running": V.cumsum(),
        "variance": S**2,
        "chance": pt.sigmoid(X),
    }.items():
        pm.Deterministic(name, graph)
    pm.Normal("y2", 0, S, observed=0.0)
    pm.Bernoulli("y3", P, observed=1)
with pm.Model():
    STRANGER = pm.Normal("stranger")
NORMAL = pm.Normal.dist(0, 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"v": pm.Normal.dist(np.zeros(2))}, r"'v' has shape \(2,\)"),
        ({"x": pm.MvNormal.dist(np.zeros(2), np.eye(2))}, r"'x' has shape \(2,\)"),
        ({"x": pm.Poisson.dist(1)}, "'x': it is discrete, and the variable is continuous"),
        ({"s": NORMAL}, "support is wrong, since 'y2' has no density where 's' is below 0"),
        ({"p": pm.HalfNormal.dist()}, "'y3' has no density where 'p' is above 1"),
        ({"w": pm.Beta.dist(1, 1)}, "'w': its support is wrong.*sum to 1"),
        ({"v": pm.ZeroSumNormal.dist(shape=3)}, "'v': its support is wrong.*sum to 0"),
        ({"variance": NORMAL}, "support is wrong, since the variable runs from 0 to inf"),
        ({"chance": pm.Uniform.dist(0, 2)}, "the variable runs from 0 to 1"),
        ({"x": pm.Censored.dist(NORMAL, 0, None)}, "point mass"),
        ({"x": pm.Normal.dist(0, -1)}, "no finite density"),
        ({"x": pm.Normal.dist(NORMAL)}, "parameters is random"),
        ({"x": pm.Normal.dist(STRANGER)}, "'stranger', which the model does not have"),
        ({"x": lambda v: pm.Normal.dist(v["nothing"])}, "no variable 'nothing'"),
        ({"x": pm.Normal.dist(V[0])}, "cycle: .*'v'"),
        ({"x": pm.Normal.dist(S), "s": pm.HalfNormal.dist(X**2)}, "cycle"),
        ({"square": pm.HalfNormal.dist()}, "'square'.*not a one-to-one.*rise or fall"),
        ({"far_turn": pm.HalfNormal.dist()}, "'far_turn'.*rise or fall"),
        ({"inverse": NORMAL}, "'inverse'.*rise or fall"),
        ({"clipped": NORMAL}, "'clipped'.*rise or fall"),
        ({"rounded": NORMAL}, "'rounded'.*not a one-to-one"),
        ({"sum": NORMAL}, "'sum'.*computed from '[xs]', '[xs]'"),
        ({"total": NORMAL}, r"'total'.*its shape is \(\)"),
        ({"running": NORMAL}, "'running'.*depends on other elements"),
        ({"s": pm.HalfNormal.dist(), "variance": pm.HalfNormal.dist()}, "both set the prior"),
        ({"x": NORMAL, "x.mu": 1}, "'x.mu' belongs to a prior that the same setting replaces"),
        ({"x": [1, 2]}, "'x' is a variable"),
        ({"x": stats.norm()}, r"made with \.dist\(\)"),
        ({"x": S}, r"made with \.dist\(\)"),
        ({"x.mu": NORMAL}, "no free variable or Deterministic 'x.mu'"),
        ({"y2": NORMAL}, "no free variable or Deterministic 'y2'"),
        ({"mine": {"z.mu": 1}}, "no hyperparameter 'z.mu'"),
        ({"mine": {"x.mu": [1, 2]}}, "is one setting"),
        ({"mine": {"x.mu": 1}, "x.sigma": 2}, "With named settings"),
        ({"mine": {}}, "With named settings"),
    ],
)
def test_bad_priors(settings, message):
    rng, size = RNG(0), (2, 50)
    draws = {"x": rng.normal(size=size), "s": rng.gamma(2, size=size), "p": rng.random(size)}
    idata = posterior(v=rng.normal(size=(*size, 3)), w=rng.dirichlet([1] * 3, size), **draws)
    with pytest.raises(ValueError, match=message):
        nef.reweight(idata, settings, model=MODEL)
