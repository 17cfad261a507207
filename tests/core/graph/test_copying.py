"""The copy of a model for a refit loses nothing but the changed numbers."""

import numpy as np
import pymc as pm
import pytensor
import pytest

import pymc_nefsens as nef
from pymc_nefsens.analysis.hyperparameters.selection import select_to_set

transforms = pm.distributions.transforms


@pytest.fixture(autouse=True)
def without_compiling():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def changed(model, settings):
    return select_to_set(model, list(settings)).changed_model(settings)


def assert_same_model(copy, typed):
    assert list(copy.named_vars) == list(typed.named_vars)
    assert (copy.coords, copy.named_vars_to_dims) == (typed.coords, typed.named_vars_to_dims)
    for kind in ("free_RVs", "observed_RVs", "potentials", "deterministics", "data_vars"):
        assert [v.name for v in getattr(copy, kind)] == [v.name for v in getattr(typed, kind)]
    start = typed.initial_point()
    assert copy.initial_point().keys() == start.keys()
    for name, value in copy.initial_point().items():
        np.testing.assert_allclose(value, start[name])
    point = {name: value + 0.3 for name, value in start.items()}
    assert copy.compile_logp()(point) == pytest.approx(typed.compile_logp()(point))


def test_transforms_starts_coords_data_and_potentials_are_kept():
    def build(scale, weight):
        with pm.Model(coords={"side": ["l", "r"], "row": [3, 1, 2]}) as model:
            x = pm.Data("x", [0.0, 1.0, 2.0], dims="row")
            low = pm.Normal("low", 0, scale, initval=-1.5)
            above = transforms.Interval(bounds_fn=lambda rng, size, mu, sigma: (mu, None))
            high = pm.Normal("high", low, transform=above, initval=0.5)
            pair = pm.HalfNormal("pair", dims="side", transform=transforms.ordered, initval=[1, 2])
            bare = pm.HalfNormal("bare", default_transform=None)
            pm.Potential("ridge", -pm.Data("weight", weight) * pair**2, dims="side")
            mean = pm.Deterministic("mean", high * x, dims="row")
            pm.Normal("y", mean, bare, observed=pm.Data("y_data", [1.0, 2, 4]), dims="row")
        return model

    model = build(1.0, 0.5)
    assert_same_model(changed(model, {"low.sigma": 3, "weight": 2}), build(3.0, 2.0))
    assert_same_model(model, build(1.0, 0.5))


@pytest.mark.parametrize(("upper", "start"), [(9.0, 4.0), (3.0, None)])
def test_a_start_is_dropped_only_where_the_new_prior_rules_it_out(upper, start):
    def build(upper, start):
        with pm.Model() as model:
            pm.Normal("child", pm.Uniform("u", 1, upper, initval=start), initval=7.0)
        return model

    assert_same_model(changed(build(5.0, 4.0), {"u.upper": upper}), build(upper, start))


@pytest.mark.parametrize("observe", [np.asarray, lambda y: pm.Minibatch(y, batch_size=4)])
def test_total_size_is_kept(observe):
    def build(scale):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("mu", 0, scale), observed=observe(np.ones(8)), total_size=80)
        return model

    assert_same_model(changed(build(1.0), {"mu.sigma": 2}), build(2.0))


@pytest.mark.parametrize("floatX", ["float32", "float64"])
def test_either_precision_gives_the_typed_names_and_model(floatX):
    def build(rate=0.3, alpha=2.1, factor=0.7, c=1.1):
        with pm.Model() as model:
            mu = pm.Gamma("mu", 2, rate)
            pm.NegativeBinomial("n", mu=mu, alpha=alpha)
            pm.Gamma("g", mu=mu, sigma=0.9)
            pm.LogitNormal("p", pm.Data("c", c), tau=0.3)
            pm.Truncated("t", pm.Logistic.dist(0, factor * mu), lower=-1.0, shape=2)
        return model

    settings = {"mu.beta": 0.4, "n.alpha": 3.3, "t.s.factor": 0.2, "c": 0.6}
    with pytensor.config.change_flags(floatX=floatX):
        model = build()
        names = {*settings, "mu.alpha", "g.sigma", "p.tau", "t.mu", "t.lower"}
        assert set(nef.hyperparameters(model).query("included").index) == names
        copy, typed = changed(model, settings), build(*settings.values())
        point = typed.initial_point()
        assert copy.compile_logp()(point) == pytest.approx(typed.compile_logp()(point), rel=1e-5)
        assert [v.dtype for v in copy.value_vars] == [v.dtype for v in typed.value_vars]
