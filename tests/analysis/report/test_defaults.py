import numpy as np
import pymc as pm
import pytest

from pymc_nefsens.analysis.report.defaults import default_elements
from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.graph.variables import compute_variable, free_shapes
from tests.analysis.exact_posteriors import posterior

GROUP, X = np.arange(12) % 3, np.linspace(1, 2, 12)


def any_draws(model, **extra):
    """What is watched does not depend on the draws being the posterior's."""
    rng = np.random.default_rng(0)
    values = {n: rng.uniform(1, 2, (200, *shape)) for n, shape in free_shapes(model).items()}
    values |= {d.name: compute_variable(model, d.name, values) for d in model.deterministics}
    return posterior(**{n: v.reshape(2, 100, *v.shape[1:]) for n, v in (values | extra).items()})


def watched(model, idata=None):
    masks = default_elements(Draws.unchecked(idata or any_draws(model), model))
    return {name: np.flatnonzero(mask).tolist() for name, mask in masks.items()}


def skipped(model):
    return {name for name, positions in watched(model).items() if not positions}


@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_multilevel_model_is_watched_as_it_is_reported(is_lazy):
    with pm.Model() as model:
        chol, *_ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1, shape=2))
        effects = pm.Deterministic("effects", (chol @ pm.Normal("z", shape=(2, 3))).T)
        pm.Deterministic("slopes", effects[:, 1])
        fitted = pm.Deterministic("fitted", effects[GROUP, 0] + effects[GROUP, 1] * X)
        pm.Normal("y", fitted, pm.HalfNormal("sigma"), observed=X)
    idata = any_draws(model, sigma_log__=np.arange(200.0))
    assert watched(model, idata.chunk(draw=30) if is_lazy else idata) == {
        **{name: [] for name in ("chol", "z", "slopes", "fitted")},
        "chol_stds": [0, 1],
        "chol_corr": [0, 1],
        "effects": list(range(6)),
        "sigma": [0],
    }


def test_a_packed_factor_stays_if_nothing_else_holds_the_covariance():
    with pm.Model() as model:
        sds = pm.Exponential.dist(1, shape=2)
        pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=sds, store_in_trace=False)
    assert watched(model) == {"chol": [0, 1, 2]}


def test_other_offsets_are_skipped_only_where_their_effects_are_stored():
    with pm.Model() as model:
        tau = pm.HalfNormal("tau")
        stored = pm.Deterministic("effects", tau * pm.ZeroSumNormal("z", shape=3))
        emax = pm.Normal("emax", shape=3)
        curve = pm.Deterministic("curve", emax[GROUP] * (X / (pm.LogNormal("ed50") + X)))
        pm.Deterministic("ratio", pm.math.exp(slopes := pm.Normal("slopes", shape=3)))
        pm.Normal("y", stored[GROUP] + curve + slopes[GROUP] * X, tau, observed=X)
    assert skipped(model) == {"z", "curve"}


@pytest.mark.parametrize("basis", [np.eye(12), np.vander(X, 3)], ids=["studies", "smooth"])
def test_values_by_observation_stay_where_they_are_the_parameters(basis):
    with pm.Model() as model:
        z = pm.Normal("z", shape=basis.shape[1])
        theta = pm.Deterministic("theta", basis @ (pm.HalfNormal("tau") * z))
        pm.Normal("y", theta, 1, observed=X)
    assert skipped(model) == {"z"}


def test_elements_that_differ_in_one_draw_or_a_late_digit_are_no_repeats():
    with pm.Model() as model:
        pm.Normal("a")
    rare = np.zeros((200, 3), bool)
    rare[37, 1] = True
    large = 1e9 + np.random.default_rng(0).normal(size=(200, 2))
    found = watched(model, any_draws(model, rare=rare, large=large))
    assert (found["rare"], found["large"]) == ([0, 1], [0, 1])
