"""A weight among weights that sum to 1 is that weight, and the others share the rest."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_nefsens as nef
from pymc_nefsens.analysis.hyperparameters.selection import select_to_set
from pymc_nefsens.analysis.perturbation import InvalidSettingError
from tests.analysis.exact_posteriors import SIZE, assert_derivative, pick, posterior, slope, step_of

RNG = np.random.default_rng
CENTRES = np.array([-2.0, 0.0, 3.0])
FITS = stats.norm.pdf(1.0, CENTRES, 2**0.5)


def with_weight(weights, index, value):
    others = np.delete(weights, index)
    return np.insert(others / others.sum() * (1 - value), index, value)


def exact_mean(weights):
    """The mean under a mixture of Normal(centre, 1), after observing 1 with sd 1."""
    return np.average((CENTRES + 1) / 2, weights=weights * FITS)


def exact_slope(weights, index):
    return slope(lambda w: exact_mean(with_weight(weights, index, w)), weights[index])


def exact_draws(weights, seed=0):
    rng, shares = RNG(seed), weights * FITS
    return rng.normal(rng.choice((CENTRES + 1) / 2, SIZE, p=shares / shares.sum()), 0.5**0.5)


def observe(name, weights, **options):
    prior = pm.NormalMixture(name, weights, CENTRES, 1, **options)
    pm.Normal(f"y_{name}", prior, 1, observed=np.ones(options.get("shape", ())))


@pytest.mark.parametrize(
    ("typed", "weights", "name"),
    [
        (lambda: [0.6, 0.3, 0.1], [0.6, 0.3, 0.1], "x.w"),
        (lambda: [0.7, 0.0, 0.3], [0.7, 0.0, 0.3], "x.w"),
        (lambda: pm.Data("w", [0.6, 0.3, 0.1]), [0.6, 0.3, 0.1], "w"),
        (lambda: pt.full(3, 1 / 3), [1 / 3] * 3, "x.w"),
    ],
)
def test_derivative_and_reweighting(typed, weights, name):
    weights = np.array(weights)
    idata = posterior(x=exact_draws(weights))
    with pm.Model():
        observe("x", typed())
        sens = nef.sensitivity(idata)
        found = nef.reweight(idata, {f"{name}[0]": [0.0, 0.25, 1.0]})
    for i in (0, 2):
        assert_derivative(sens, "x", f"{name}[{i}]", exact_slope(weights, i), 0.1)
        assert 0 < step_of(sens, f"{name}[{i}]") < 1
    exact = [exact_mean(with_weight(weights, 0, w)) for w in (0.0, 0.25, 1.0)]
    assert np.all(abs(found["estimate"]["x"] - exact) < 4 * found["mcse"]["x"])


def test_weights_of_each_element_and_weights_that_elements_share():
    rows = np.array([[0.6, 0.3, 0.1], [0.2, 0.2, 0.6]])
    idata = posterior(
        own=np.stack([exact_draws(rows[0], 1), exact_draws(rows[1], 2)], -1),
        shared=np.stack([exact_draws(rows[0], 3), exact_draws(rows[0], 4)], -1),
    )
    with pm.Model():
        observe("own", rows, shape=2)
        observe("shared", rows[0], shape=2)
        whole = nef.sensitivity(idata, hyperparameters=["own.w", "shared.w"])
        parts = nef.sensitivity(idata, hyperparameters="shared.w", elementwise=True)
    assert_derivative(whole, "own", "own.w[1, 2]", [0, exact_slope(rows[1], 2)], 0.1)
    assert_derivative(whole, "shared", "shared.w[0]", exact_slope(rows[0], 0), 0.1)
    assert_derivative(parts, "shared", "shared.w[1, 0]", [0, exact_slope(rows[0], 0)], 0.1)


def test_data_that_two_priors_share():
    weights = np.array([0.6, 0.3, 0.1])
    idata = posterior(x=exact_draws(weights), z=RNG(1).choice(3, SIZE, p=weights))
    with pm.Model():
        observe("x", w := pm.Data("w", weights))
        pm.Categorical("z", w)
        sens = nef.sensitivity(idata, hyperparameters="w")
    assert_derivative(sens, "x", "w[0]", exact_slope(weights, 0), 0.1)
    assert_derivative(sens, "z", "w[0]", -(0.3 + 2 * 0.1) / 0.4, 0.05)


def test_weights_of_the_likelihood():
    def on_grid(w):
        density = stats.norm.pdf(grid) * stats.norm.pdf(2, grid[:, None] + [0, 3]).dot([w, 1 - w])
        return density / density.sum()

    grid = np.linspace(-6, 6, 4001)
    with pm.Model():
        pm.NormalMixture("y", pm.Data("w", [0.7, 0.3]), pm.Normal("x") + np.r_[0, 3], 1, observed=2)
        idata = posterior(x=RNG(0).choice(grid, SIZE, p=on_grid(0.7)))
        sens = nef.sensitivity(idata, hyperparameters="w")
    assert_derivative(sens, "x", "w[0]", slope(lambda w: on_grid(w) @ grid, 0.7), 0.05)


@pytest.mark.filterwarnings("ignore:`p` parameters sum to")
def test_probabilities_of_categories():
    p = np.array([0.5, 0.3, 0.2])
    idata = posterior(z=RNG(0).choice(3, SIZE, p=p), n=RNG(1).multinomial(10, p, SIZE))
    with pm.Model():
        pm.Categorical("z", [5, 3, 2])
        pm.Multinomial("n", 10, p)
        sens = nef.sensitivity(idata, quantities={"first": lambda draws: draws["z"] == 0})
    assert pick(sens, "derivative", "first", "z.p[0]") == pytest.approx(1, abs=0.01)
    assert_derivative(sens, "n", "n.p[1]", [-50 / 7, 10, -20 / 7], 0.2)
    assert step_of(sens, "z.p[2]") == pytest.approx((0.2 * 0.8) ** 0.5, rel=0.02)
    assert step_of(sens, "n.p[2]") == pytest.approx((0.2 * 0.8 / 10) ** 0.5, rel=0.02)


def changed(weights, setting):
    with pm.Model() as model:
        pm.Categorical("z", weights)
    setting = {f"z.p[{i}]": value for i, value in setting.items()}
    [new] = select_to_set(model, list(setting)).changed_numbers(setting).values()
    return new


@pytest.mark.parametrize(
    ("weights", "setting", "expected"),
    [
        ([0.4, 0.3, 0.2, 0.1], {0: 0.1, 1: 0.3}, [0.1, 0.3, 0.4, 0.2]),
        ([0.5, 0.3, 0.2], {0: 0.1, 1: 0.2, 2: 0.7}, [0.1, 0.2, 0.7]),
        ([0.5, 0.3, 0.2], {1: 1.0}, [0, 1, 0]),
        ([1.0, 0.0], {0: 0.25}, [0.25, 0.75]),
    ],
)
def test_weights_that_are_set_take_their_values(weights, setting, expected):
    np.testing.assert_allclose(changed(weights, setting), expected)


@pytest.mark.parametrize(
    ("weights", "setting", "cause"),
    [
        ([0.5, 0.5], {0: 1.2}, "between 0 and 1"),
        ([0.5, 0.5], {0: -0.1}, "between 0 and 1"),
        ([0.5, 0.3, 0.2], {0: 0.6, 1: 0.6}, "more than 1"),
        ([0.5, 0.5], {0: 0.2, 1: 0.2}, "less than 1"),
        ([1.0, 0.0, 0.0], {0: 0.5}, "less than 1"),
    ],
)
def test_impossible_weights_are_refused(weights, setting, cause):
    with pytest.raises(InvalidSettingError, match=rf"z\.p\[0\]=.*{cause}"):
        changed(weights, setting)


def test_a_weight_of_one_has_no_derivative():
    with pm.Model():
        pm.NormalMixture("x", [1.0, 0.0], [0, 1], 1)
        assert not nef.hyperparameters().loc[["x.w[0]", "x.w[1]"], "included"].any()
