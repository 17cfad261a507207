"""The real Bambi: estimates under other priors against its own refits, and its options."""

from copy import deepcopy
from functools import cache

import arviz_stats
import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import xarray as xr

import pymc_nefsens as nef
from pymc_nefsens.analysis.hyperparameters.selection import select_to_set
from pymc_nefsens.analysis.mismatch import mismatch
from pymc_nefsens.core.adapters.bambi import internal_variables, prior_variable
from pymc_nefsens.core.adapters.distributions import as_distribution
from pymc_nefsens.core.adapters.fit import read_fit
from pymc_nefsens.core.draws import Draws

pytestmark = pytest.mark.filterwarnings("error::pymc_nefsens.MismatchWarning")

QUIET = {"chains": 2, "cores": 1, "random_seed": 1, "progressbar": False}
SPLINE = "bs(z, df=3)"
MODELS = {
    "gaussian": bmb.Formula("y ~ x + (w|g)", "sigma ~ x"),
    "bernoulli": bmb.Formula("event ~ x + c + (1|g)"),
    "negativebinomial": bmb.Formula(f"count ~ c + {SPLINE}"),
}
#: Each number moves some posterior mean by about half its standard deviation.
SETTINGS = {
    "gaussian": {"w|g_sigma.sigma": 0.5, "sigma_x.mu": 0.3, "sigma_x.sigma": 0.2},
    "bernoulli": {"Intercept.mu": -2.0, "x.mu": 1.5, "c.mu": 0.8, "1|g_sigma.sigma": 0.7},
    "negativebinomial": {f"{SPLINE}.sigma[1]": 1.0, "c.sigma[w]": 0.5},
}


def simulate(n=160):
    """The predictors lie far from 0, so the two intercepts differ by many standard deviations."""
    rng, group = np.random.default_rng(0), np.arange(n) % 8
    x, z, c = rng.normal(3, 1, n), rng.uniform(size=n), rng.choice(["u", "v", "w"], n)
    w = rng.normal(size=n)
    intercepts, slopes = rng.normal(0, [[1], [0.7]], (2, 8))[:, group]
    columns = {
        "y": rng.normal(1 + intercepts + x + slopes * w, 1.5),
        "event": rng.logistic(x - 3 + intercepts + (c == "v")) > 0,
        "count": rng.negative_binomial(3, 3 / (3 + np.exp(1 + np.sin(3 * z) + (c == "w")))),
    }
    data = pd.DataFrame({"x": x, "w": w, "z": z, "c": c, "g": [f"g{i}" for i in group], **columns})
    return data.astype({"event": int})


DATA = simulate()


def new_model(family="gaussian", **options):
    return bmb.Model(MODELS[family], DATA, family=family, **options)


def fit(model, **options):
    """nutpie is quicker, but cannot store a name with a comma, such as the spline's."""
    options |= {} if SPLINE in model.formula.main else {"inference_method": "nutpie"}
    return model.fit(nuts={"target_accept": 0.9}, **QUIET, tune=300, **options)


def brief_fit(model, **options):
    """A few draws, whose stored log-density is enough to tell whether they are read rightly."""
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        return model.fit(draws=10, tune=20, nuts={"max_treedepth": 2}, **QUIET, **options)


@cache
def fitted(family):
    model = new_model(family)
    return model, fit(model)


@cache
def refitted(family):
    """Give Bambi its own automatic priors back, with the numbers in `SETTINGS`."""
    setting, priors = SETTINGS[family], {}
    for parameter, part in new_model(family).conditional_parameters.items():
        priors[parameter] = {key: deepcopy(term.prior) for key, term in part.terms.items()}
        for term, prior in zip(part.terms.values(), priors[parameter].values(), strict=True):
            for argument in ("mu", "sigma"):
                if (name := f"{term.name}.{argument}") in setting:
                    prior.update(**{argument: setting[name]})
                for second in setting.keys() & {f"{name}[1]", f"{name}[w]"}:
                    prior.args[argument][1] = setting[second]
            if f"{term.name}_sigma.sigma" in setting:
                prior.args["sigma"].update(sigma=setting[f"{term.name}_sigma.sigma"])
    return fit(new_model(family, priors=priors))


def means(idata):
    posterior = idata["posterior"].to_dataset()
    return posterior.mean(["chain", "draw"]), arviz_stats.mcse(posterior, method="mean")


def largest_z(one, other):
    """The largest difference of each variable's means, in units of its Monte Carlo error."""
    return (abs(one[0] - other[0]) / np.hypot(one[1], other[1])).max(skipna=False).to_pandas()


def found(idata, model):
    return mismatch(Draws.read(*read_fit(idata, model)))


@pytest.mark.parametrize(
    ("family", "moved"),
    [
        ("gaussian", ["w|g", "w|g_sigma", "sigma_Intercept"]),
        ("bernoulli", ["Intercept", "x", "c", "1|g_sigma"]),
        ("negativebinomial", ["Intercept", SPLINE, "c"]),
    ],
)
def test_other_priors_give_what_a_refit_by_bambi_does(family, moved):
    model, idata = fitted(family)
    result = nef.reweight(idata, {k: [v] for k, v in SETTINGS[family].items()}, model=model)
    reweighted = [result[group].to_dataset().squeeze("setting") for group in ("estimate", "mcse")]
    refit = means(refitted(family))
    assert set(reweighted[0]) == set(refit[0])
    assert (largest_z(reweighted, refit) < 4).all()
    assert (largest_z(means(idata), refit)[moved] > 4).all()


def test_another_prior_for_the_intercept_is_one_for_the_centered_intercept():
    model, idata = fitted("bernoulli")
    family = nef.reweight(idata, {"Intercept": [bmb.Prior("Normal", mu=1, sigma=1)]}, model=model)
    numbers = nef.reweight(idata, {"Intercept.mu": [1], "Intercept.sigma": [1]}, model=model)
    for name, expected in numbers["estimate"].items():
        np.testing.assert_allclose(family["estimate"][name], expected, equal_nan=False)


def test_a_report_has_bambis_names_and_watches_what_it_stores():
    model, idata = fitted("bernoulli")
    table = nef.report(idata, model=model, hyperparameters=["Intercept.mu", "x.sigma"])
    assert "prior of Intercept or x." in table.attrs["text"]
    assert not any(word in repr(table) for word in ("_centered", "_offset"))
    # A wide normal prior pulls a nearly normal posterior by mean × sd / sigma² of its sd.
    x = idata["posterior"]["x"]
    exact = (x.mean() * x.std() / 0.2) ** 0.5
    assert table.loc["x.sigma", "lower"] == pytest.approx(exact.item(), rel=0.35)


def test_a_tipping_point_is_where_the_reweighted_mean_crosses():
    model, idata = fitted("bernoulli")
    moved = nef.reweight(idata, {"x.mu": [1.0]}, model=model)["estimate"]["Intercept"].item()
    point = nef.tipping_point(idata, "Intercept", moved, "x.mu", model=model)
    assert point.value == pytest.approx(1.0, rel=0.01)


def test_a_refit_of_the_copy_gives_what_one_by_bambi_does():
    model, idata = fitted("bernoulli")
    setting = SETTINGS["bernoulli"]
    changed = select_to_set(read_fit(idata, model)[1], list(setting)).changed_model(setting)
    ours, theirs = means(nef.sample(model=changed, tune=300, **QUIET)), means(refitted("bernoulli"))
    assert set(ours[0]) - set(theirs[0]) == {"Intercept_centered", "1|g_offset"}
    assert (largest_z(ours, theirs) < 4).all()


def test_names_and_estimates_are_bambis_and_nothing_is_changed():
    model, idata = fitted("gaussian")
    before, variables = idata.copy(deep=True), list(model.backend.model.named_vars)
    sens = nef.sensitivity(idata, model=model)
    xr.testing.assert_allclose(sens["estimate"].to_dataset(), means(idata)[0])
    values = nef.hyperparameters(model).query("included")["value"]
    assert values.index.tolist() == sens["hyperparameters"]["hyperparameter"].values.tolist()
    terms = model.parameters["mu"].terms
    assert values["Intercept.sigma"] == terms["Intercept"].prior.args["sigma"]
    assert values["sigma_Intercept.sigma"] == 1
    assert values["w|g_sigma.sigma"] == terms["w|g"].prior.args["sigma"].args["sigma"]
    assert idata.identical(before) and list(model.backend.model.named_vars) == variables

    _, copy = read_fit(idata, model)
    assert copy is read_fit(idata, model)[1]
    internal = {"Intercept_centered", "sigma_Intercept_centered", "1|g_offset", "w|g_offset"}
    assert internal_variables(copy) == internal
    assert [prior_variable(copy, name) for name in ("Intercept", "x")] == [
        "Intercept_centered",
        "x",
    ]


def test_saved_draws_go_with_a_model_that_was_never_built(tmp_path):
    model, idata = fitted("gaussian")
    idata.to_netcdf(tmp_path / "draws.nc")
    unbuilt, expected = new_model(), nef.sensitivity(idata, model=model)["derivative"].to_dataset()
    with xr.open_datatree(tmp_path / "draws.nc", chunks={}) as saved, pm.Model() as outer:
        lazy, copy = read_fit(saved.isel(g__factor_dim=np.s_[::-1], missing_dims="ignore"), unbuilt)
        assert lazy["posterior"]["1|g_offset"].chunks
        xr.testing.assert_allclose(
            nef.sensitivity(lazy, model=copy)["derivative"].to_dataset(), expected
        )
    assert not unbuilt.built and unbuilt.backend is None and not outer.named_vars
    assert read_fit(idata, unbuilt)[1] is copy


@pytest.mark.parametrize(
    ("built", "sampled"),
    [
        ({}, {"omit_offsets": False, "include_response_params": True}),
        ({"center_predictors": False, "noncentered": False}, {}),
    ],
)
def test_options(built, sampled):
    model = bmb.Model("y ~ x + (1|g)", DATA, **built)
    model.set_alias({"Intercept": "a", "1|g": "u"})
    idata = brief_fit(model, **sampled)
    assert not found(idata, model)
    assert ("mu" in read_fit(idata, model)[1].named_vars) == bool(sampled)
    model.set_priors({"Intercept": bmb.Prior("Normal", mu=0, sigma=0.5)})
    assert "stored log-density differs" in found(idata, model)
    assert nef.hyperparameters(model).loc["a.sigma", "value"] == 0.5


def test_a_categorical_response_has_an_intercept_for_each_level():
    model = bmb.Model("c ~ x + g", DATA, family="categorical")
    printed = str(model)
    nef.hyperparameters(model)
    assert str(model) == printed  # Building reshapes the priors.
    assert not found(brief_fit(model), model)


def test_predictions_for_other_data_are_still_quantities():
    model, idata = fitted("bernoulli")
    idata = model.predict(idata, data=DATA.assign(x=0.0, c="u"), inplace=False)
    sens = nef.sensitivity(idata, model=model, var_names="p", hyperparameters="x.mu")
    assert (sens["derivative"]["p"] < 0).all()


def test_loo_is_that_of_bambis_log_likelihood():
    model, idata = fitted("bernoulli")
    expected = arviz_stats.loo(model.compute_log_likelihood(idata, inplace=False))
    result = nef.loo(idata, model=model)
    # The smoothing follows the free variables' effective sample size, but this sum does not.
    assert result.elpd + result.p == pytest.approx(expected.elpd + expected.p)


@pytest.mark.parametrize(
    "priors",
    [
        {"Intercept": bmb.Prior("Normal", mu=0, sigma=1)},
        {"1|g": bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfNormal", sigma=0.5))},
    ],
)
def test_edited_priors_are_noticed_without_a_stored_log_density(priors):
    model, idata = fitted("gaussian")
    idata = idata.drop_nodes("sample_stats")
    assert not found(idata, model)
    assert "Sample again if the model was edited" in found(idata, new_model(priors=priors))


def test_the_wrong_kind_of_model_gets_a_pointer():
    for family, error in (("gaussian", ValueError), ("negativebinomial", nef.MismatchWarning)):
        model, idata = fitted(family)
        with pytest.raises(error, match=r"pass the bambi\.Model itself"):
            nef.sensitivity(idata, model=model.backend.model)
    idata = idata.copy()
    del idata["posterior"].attrs["modeling_interface"]
    with pytest.raises(ValueError, match=r"sampled from model\.backend\.model"):
        nef.sensitivity(idata, model=model)


@pytest.mark.parametrize(
    ("formula", "data", "message"),
    [
        ("event ~ x + z + c + (1|g)", DATA, "'z' is not in the posterior"),
        ("event ~ x + c + (1|g)", DATA.query("c != 'w'"), "'c' has the dimensions"),
        ("event ~ x + c + (1|g)", DATA[::-1], "'event' has"),
    ],
)
def test_another_formula_or_other_data_are_refused(formula, data, message):
    with pytest.raises(ValueError, match=message):
        nef.sensitivity(fitted("bernoulli")[1], model=bmb.Model(formula, data, family="bernoulli"))


def test_a_prior_with_constant_arguments_is_a_distribution():
    gamma = as_distribution(bmb.Prior("Gamma", alpha=2, beta=3))
    assert pm.logp(gamma, 1.0).eval(mode="FAST_COMPILE") == pytest.approx(np.log(9) - 3)
    for other in (bmb.Prior("Normal", sigma=bmb.Prior("HalfNormal")), bmb.Prior("Horseshoe"), 1.0):
        assert as_distribution(other) is other
