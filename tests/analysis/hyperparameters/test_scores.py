"""Each hyperparameter against PyMC's public constructor, called with the changed number."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.dims.distributions.core import DimDistribution

import pymc_nefsens as nef
from pymc_nefsens.analysis.hyperparameters.density import log_density
from pymc_nefsens.analysis.hyperparameters.naming import Catalog
from pymc_nefsens.analysis.hyperparameters.perturbation import HyperparameterPerturbation
from pymc_nefsens.analysis.hyperparameters.scores import score_table
from pymc_nefsens.analysis.hyperparameters.selection import select_to_differentiate, select_to_set
from pymc_nefsens.api.prepare import prepare
from pymc_nefsens.core.graph.distribution import BOUNDS, Kind
from tests.analysis.exact_posteriors import posterior
from tests.analysis.hyperparameters.distribution_table import CASES, SCORED, SERIES, WITHOUT_CASE

pytestmark = pytest.mark.filterwarnings("ignore:No safe default transform")

UNOPTIMISED = pytensor.compile.Mode("py", None)
SHIFT = 1e-7


def model_of(build, **numbers):
    with pm.Model(coords={"c": range(3), "d": range(3)}) as model:
        build("v", **numbers)
    return model


def pymc_density(model, draws):
    """Return PyMC's own log-density of `v` at each draw."""
    values = {model[name]: model[name].type() for name in draws}
    logp = pm.logprob.conditional_logp(values)[values[model["v"]]].sum()
    # CAR's density sums over an axis of a scalar, which only a rewrite removes.
    mode = "FAST_COMPILE" if isinstance(model["v"].owner.op, pm.CAR.rv_type) else UNOPTIMISED
    function = pytensor.function(list(values.values()), logp, mode=mode, on_unused_input="ignore")
    return np.array([function(*point) for point in zip(*draws.values(), strict=True)])


def moved(numbers, shifts, size):
    """Return the arguments after each entry has moved by `size` times its shift."""
    result = {name: np.array(value, float) for name, value in numbers.items()}
    for entry, shift in shifts.items():
        name, kind = entry.hyperparameter.name.removeprefix("v."), entry.hyperparameter.kind
        index = entry.name.removeprefix(entry.hyperparameter.name).strip("[]")
        index = tuple(map(int, index.split(", "))) if index else ...
        assert np.array(numbers[name])[index] == pytest.approx(entry.value)
        direction = np.zeros(result[name].shape)
        direction[index] = 1
        if kind is Kind.SYMMETRIC:
            direction = np.maximum(direction, direction.T)
        if kind is Kind.SIMPLEX:
            direction = (direction - numbers[name]) / (1 - entry.value)
        result[name] += size * shift * direction
    return {name: value if value.ndim else value.item() for name, value in result.items()}


def assert_names_mean_what_they_say(model, build, numbers, draws, is_scored):
    """Compare the density, the changed model and the scores with those of `build`."""
    catalog = Catalog(model)
    [factor] = [factor for factor in catalog.description.factors if factor.name == "v"]
    assert {h.name.removeprefix("v.") for h in factor.hyperparameters} == set(numbers)
    # One weight moves all the others. All else moves at once, by different amounts.
    entries = [
        entry
        for h in factor.hyperparameters
        for entry in catalog.entries(h)[: 1 if h.kind is Kind.SIMPLEX else None]
    ]
    shifts = dict(zip(entries, np.random.default_rng(0).uniform(1, 2, len(entries)), strict=True))

    def typed_density(shifts, size):
        return pymc_density(model_of(build, **moved(numbers, shifts, size)), draws)

    perturbation = HyperparameterPerturbation(catalog, entries)
    setting = {entry.name: entry.value + 0.01 * shift for entry, shift in shifts.items()}
    expected = typed_density(shifts, 0.01)
    assert np.isfinite(expected).all()
    ours = perturbation.log_factors(draws, setting)["v"]
    np.testing.assert_allclose(ours, expected, rtol=1e-7)
    copy = perturbation.changed_model(setting)
    np.testing.assert_allclose(pymc_density(copy, draws), expected, rtol=1e-7)

    shifts = {e: shift for e, shift in shifts.items() if e.hyperparameter.kind not in BOUNDS}
    if shifts and is_scored:
        prepared = prepare(posterior(**{name: value[None] for name, value in draws.items()}), model)
        scores = score_table(prepared, catalog, list(shifts)).read(slice(None))[:, 0]
        here = log_density(catalog.model, factor, draws, catalog.numbers)
        above, below = typed_density(shifts, SHIFT), typed_density(shifts, -SHIFT)
        np.testing.assert_allclose(here, (above + below) / 2, rtol=1e-7, atol=1e-11)
        slope = (above - below) / (2 * SHIFT)
        np.testing.assert_allclose(list(shifts.values()) @ scores, slope, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_each_name_means_that_argument_of_the_constructor(case):
    model = (
        model_of(case.distribution, **case.lost)
        if case.lost
        else model_of(case.build, **case.numbers)
    )
    draws = {"v": np.array(case.points, model["v"].dtype)}
    assert_names_mean_what_they_say(model, case.build, case.numbers, draws, case in SCORED)
    listed = {pm.Wishart: "v.nu", pm.ICAR: "v.zero_sum_stdev", pm.CustomDist: "v"}
    assert set(Catalog(model).description.cannot_vary) <= {listed.get(case.distribution)}


def test_no_distribution_is_missing_from_the_table():
    plain = [getattr(pm, name) for name in pm.distributions.__all__]
    labelled = [
        value
        for value in vars(pmd).values()
        if isinstance(value, type) and issubclass(value, DimDistribution)
        if not value.__name__.endswith("DimDistribution")
    ]
    own = [getattr(nef, name) for name in nef.__all__]
    own = [v for v in own if isinstance(v, type) and issubclass(v, pm.Distribution)]
    missing = {*plain, *labelled, *own} - {case.distribution for case in CASES}
    missing.discard(getattr(pmd, "CustomDist", None))
    excused = " ".join(WITHOUT_CASE).split()
    assert not {value for value in missing if value.__name__ not in excused}


@pytest.mark.skipif(not hasattr(pmd, "CustomDist"), reason="This PyMC does not have it.")
def test_a_custom_distribution_with_dims_is_refused():
    with pytest.raises(NotImplementedError, match="cannot be translated"):
        nef.hyperparameters(model_of(pmd.CustomDist, dist=lambda _: pmd.Normal.dist(0, 1)))


@pytest.mark.parametrize("as_data", [False, True])
@pytest.mark.parametrize(
    ("distribution", "other", "numbers", "points"),
    [
        (pm.NegativeBinomial, "mu", {"alpha": 2.5}, [0, 3]),
        (pm.NegativeBinomial, "alpha", {"mu": [2.5, 4]}, [[0, 3], [2, 1]]),
        (pm.NegativeBinomial, "p", {"n": 2.5}, [0, 3]),
        (getattr(pmd, "NegativeBinomial", pm.NegativeBinomial), "mu", {"alpha": 2.5}, [0, 3]),
        (pm.ZeroInflatedNegativeBinomial, "mu", {"psi": 0.6, "alpha": 2.5}, [0, 3]),
        (pm.HurdleNegativeBinomial, "alpha", {"psi": 0.6, "mu": 2.5}, [0, 3]),
        (pm.Gamma, "mu", {"sigma": 0.7}, [0.5, 2]),
        (pm.Gamma, "sigma", {"mu": np.array([1.5, 2])}, [[0.5, 2], [1, 3]]),
        (pm.InverseGamma, "mu", {"sigma": 0.7}, [0.5, 2]),
        (pm.Beta, "mu", {"nu": 12}, [0.2, 0.6]),
        (pm.Beta, "mu", {"sigma": 0.1}, [0.2, 0.6]),
        (pm.Beta, "mu", {"sigma": np.array([0.1, 0.2])}, [[0.2, 0.6], [0.5, 0.3]]),
        (pmd.Beta, "mu", {"sigma": 0.1}, [0.2, 0.6]),
        (pmd.Gamma, "mu", {"sigma": 0.7}, [0.5, 2]),
        (pm.Beta, "nu", {"mu": 0.3}, [0.2, 0.6]),
        (pm.Beta, "sigma", {"mu": 0.45}, [0.2, 0.6]),
        (pm.Wald, "mu", {"phi": 2.5, "alpha": 0.1}, [0.5, 2]),
        (pm.Rice, "sigma", {"nu": 2.5}, [0.5, 2]),
    ],
)
def test_the_other_argument_stays_as_typed(distribution, other, numbers, points, as_data):
    library = pmd if issubclass(distribution, DimDistribution) else pm

    def build(name, **typed):
        given = library.Data("x", typed.pop("x")) if as_data else library.Beta("x", 2, 2)
        return distribution(name, **{other: given}, **typed)

    numbers = numbers | ({"x": 0.3} if as_data else {})
    model = model_of(build, **numbers)
    draws = {"v": np.array(points, model["v"].dtype)} | (
        {} if as_data else {"x": np.array([0.2, 0.4])}
    )
    assert_names_mean_what_they_say(model, build, numbers, draws, is_scored=not as_data)
    assert not Catalog(model).description.cannot_vary


def odds(n, mean):
    return pt.sigmoid(pt.log(n) - pt.log(mean))


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda x: pm.NegativeBinomial("v", n=2, p=odds(3, x)), {"v.n": 2}),
        (lambda x: pm.NegativeBinomial("v", n=2, p=pt.sigmoid(x - x**2)), {"v.n": 2}),
        (lambda x: pm.Geometric("v", p=pt.sigmoid(0.0)), {"v.p": 0.5}),
        (lambda x: pm.Normal("v", x, sigma=1 / pt.constant(4.0)), {"v.sigma": 0.25}),
        (
            lambda x: pm.Normal("v", x, sigma=abs(pt.constant(4.0)) ** 0.5 * pt.sign(4.0)),
            {"v.sigma": 2},
        ),
        (lambda x: pm.Exponential("v", scale=2 / pt.constant(4.0)), {"v.scale": 0.5}),
        (lambda x: pm.Beta("v", 0.3 * x, 0.6 * x), {"v.alpha.factor": 0.3, "v.beta.factor": 0.6}),
        (lambda x: pm.Wald("v", mu=2, lam=3 * x, alpha=x), {"v.mu": 2, "v.lam.factor": 3}),
        (
            lambda x: pm.Categorical("v", p=pt.special.softmax(np.zeros((2, 2)), axis=0)[:1]),
            {"v.p[0, 0]": 0.5, "v.p[0, 1]": 0.5},
        ),
        (
            lambda x: pm.Categorical("v", p=pt.special.softmax(np.zeros((1, 1)), axis=0)),
            {},
        ),
        (
            lambda x: pm.MvNormal(
                "v", x, cov=(a := pt.constant(np.eye(2, 3) + np.eye(2, 3, 2))) @ a.T
            ),
            {"v.cov[0, 0]": 2, "v.cov[0, 1]": 0, "v.cov[1, 1]": 1},
        ),
    ],
)
def test_an_expression_that_resembles_a_conversion_keeps_its_name(build, expected):
    with pm.Model():
        build(pm.HalfFlat("x"))
        table = nef.hyperparameters()
    assert table.loc[table["included"], "value"].to_dict() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("distribution", "other", "name"), [(pm.Wald, "phi", "mu"), (pm.Rice, "nu", "sigma")]
)
def test_a_number_that_two_parametrisations_read_differently_is_left_out(distribution, other, name):
    with pm.Model():
        distribution("v", **{other: pm.HalfFlat("x"), name: 2.0})
        assert "move together" in nef.hyperparameters().loc[f"v.{name}", "reason"]


@pytest.mark.filterwarnings("ignore:Data in")
def test_imputed_counts_keep_their_means_when_alpha_changes():
    def build(alpha):
        with pm.Model() as model:
            mu = pt.exp(pm.Flat("b") * np.array([0.5, 1, 2]))
            pm.NegativeBinomial("y", mu=mu, alpha=alpha, observed=np.ma.masked_less([1, -1, 4], 0))
        return model

    perturbation = select_to_set(build(2.0), ["y.alpha"])
    copy = perturbation.changed_model({"y.alpha": 5})
    point = {"b": 0.4, "y_unobserved": [3]}
    ours, typed = (model.compile_logp(mode="FAST_COMPILE")(point) for model in (copy, build(5.0)))
    assert ours == pytest.approx(typed)
    assert not perturbation.description.cannot_vary


def test_derived_density_follows_the_draws_of_value_and_parent():
    with pm.Model() as model:
        drift = pm.Flat("drift")
        pm.GaussianRandomWalk("v", drift, 2.0, init_dist=pm.Normal.dist(0, 5), steps=2)
    drifts, paths = np.array([0.5, -1.0]), np.array(SERIES)
    perturbation, _ = select_to_differentiate(model, "v.sigma", elementwise=False)
    prepared = prepare(posterior(v=paths[None], drift=drifts[None]), model)
    expected = ((np.diff(paths) - drifts[:, None]) ** 2 / 8 - 1 / 2).sum(1)
    np.testing.assert_allclose(perturbation.scores(prepared).read(slice(1))[0, 0], expected)
