import re

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_nefsens as nef
from tests.analysis.exact_posteriors import SIZE, means_fit, posterior, rate_draws, rate_model

MODEL = rate_model()


@pytest.mark.parametrize(
    ("target", "hyperparameter", "exact"),
    [(3.0, "rate.beta", 14 / 3 - 3), (3.2, "rate.alpha", 0.8), (4.5, "rate.alpha", 6)],
)
def test_tipping_point(target, hyperparameter, exact):
    point = nef.tipping_point(rate_draws(), "rate", target, hyperparameter, model=MODEL)
    assert abs(point.value - exact) < 4 * point.mcse < 0.4
    assert point.steps == pytest.approx((point.value - point.current) / point.step)
    assert f"It reaches {target:g} at {hyperparameter}=" in repr(point)


def test_the_nearer_of_two_tipping_points():
    """E[mu²] is a parabola in the prior mean, and reaches 0.75 at -1.2 and at 0.8."""
    with pm.Model():
        pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=0.2)
        idata = posterior(mu=stats.norm(0.1, 0.5**0.5).rvs(SIZE, random_state=0))
        quantities = {"square": lambda p: p["mu"] ** 2}
        point = nef.tipping_point(idata, "square", 0.75, "mu.mu", quantities=quantities)
    assert point.value == pytest.approx(0.8, abs=0.06)


@pytest.mark.parametrize("label", ["mu[b$]", "mu[1]"])
def test_an_element_is_named_by_coordinate_or_position(label):
    idata, model = means_fit()
    point = nef.tipping_point(idata, label, 1.25, "mu.mu", model=model, steps={"mu.mu": 0.1})
    assert (point.quantity, point.steps) == ("mu[b$]", pytest.approx(5, rel=0.1))
    with pytest.raises(ValueError, match=r"no single quantity 'mu'.*mu\[a\]"):
        nef.tipping_point(idata, "mu", 1.25, "mu.mu", model=model)


@pytest.mark.parametrize(("target", "limit"), [(2.0, "allows no more"), (30.0, "no draws")])
def test_a_target_out_of_reach(target, limit):
    point = nef.tipping_point(rate_draws(), "rate", target, "rate.alpha", model=MODEL)
    assert np.isnan(point.value)
    assert not point.found
    assert 0 < point.searched[0] < 0.01
    assert 6 < point.searched[1] < 60
    assert "No value from" in repr(point)
    assert limit in repr(point)


def test_a_bound_can_tip():
    with pm.Model():
        pm.Uniform("u", 0, 2)
        idata = posterior(u=np.random.default_rng(0).uniform(0, 2, SIZE))
        assert nef.tipping_point(idata, "u", 0.6, "u.upper").value == pytest.approx(1.2, abs=0.02)


@pytest.mark.parametrize("sigma", [1e3, 1e7])
def test_the_scale_of_a_vague_prior_can_tip(sigma):
    """The mean is 5 / (1 + 0.01 / sigma²), which is 4.9 at 0.7, with a slope of 0.28."""
    with pm.Model():
        pm.Normal("y", pm.Normal("mu", 0, sigma), 0.1, observed=5.0)
        idata = posterior(mu=stats.norm(5, 0.1).rvs(SIZE, random_state=0))
        point = nef.tipping_point(idata, "mu", 4.9, "mu.sigma")
    assert abs(point.value - 0.7) < 4 * point.mcse < 0.04


@pytest.mark.parametrize(
    ("centre", "scale", "text"),
    [
        (4e4, 1e4, r"mu.mu=4\d{4} ± \d\d0?,"),
        (2020.5, 0.01, r"mu.mu=2020.50\d+ ± (0.000\d\d?|\d.\de-05),"),
    ],
)
def test_the_sentence_has_the_digits_that_the_error_supports(centre, scale, text):
    with pm.Model():
        pm.Normal("mu", centre, scale)
        idata = posterior(mu=stats.norm(centre, scale).rvs(SIZE, random_state=0))
        assert re.search(text, repr(nef.tipping_point(idata, "mu", centre + scale / 2, "mu.mu")))


def test_a_mean_can_jump_past_its_target():
    """The mean is 7.5 while the bound is at least 15, and 7 below that."""
    with pm.Model():
        pm.DiscreteUniform("k", 0, 20)
        idata = posterior(k=np.random.default_rng(0).integers(21, size=SIZE))
        point = nef.tipping_point(idata, "k", 7.25, "k.upper")
    assert point.value == pytest.approx(15)
    assert point.mcse < 0.01


@pytest.mark.parametrize(
    ("statistic", "target", "name", "exact"),
    [
        ({"stat": "quantile", "prob": 0.025}, 0.0, "mu.mu", 2 * 1.96 * 0.5**0.5 - 2),
        ({"stat": "sd"}, 0.6, "mu.sigma", 0.75),
    ],
)
def test_an_end_of_an_interval_or_an_sd_can_tip(statistic, target, name, exact):
    idata, model = means_fit()
    point = nef.tipping_point(idata, "mu[1]", target, f"{name}[1]", model=model, **statistic)
    assert abs(point.value - exact) < 4 * point.mcse < 0.12
    assert re.match(r"The posterior (0.025 quantile|sd) of mu\[b\$\]", repr(point))


def test_a_quantile_needs_its_probability():
    with pytest.raises(ValueError, match="prob must be"):
        nef.tipping_point(rate_draws(), "rate", 3, "rate.alpha", model=MODEL, stat="quantile")
