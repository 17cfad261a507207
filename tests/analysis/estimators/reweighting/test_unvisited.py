"""Another prior may put mass where the draws never went, which their weights cannot show."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_nefsens as nef
from tests.analysis.exact_posteriors import (
    assert_right_or_refused,
    posterior,
    rate_draws,
    rate_model,
    rate_posterior,
)

pytestmark = pytest.mark.filterwarnings("ignore:No estimate", "ignore:.* is unreliable")

EFFECTS, ERRORS = np.array([0.1, -0.3, 0.9, 1.1, 0.3, 0.5]), np.array([4, 3, 5, 3, 2, 4]) / 10
TAU = np.geomspace(1e-8, 1e3, 40_000)


def tau_masses(rate):
    """Effects scatter about 0.4 with sd tau, whose precision is Gamma(0.001, rate)."""
    variance = ERRORS**2 + TAU[:, None] ** 2
    fit = -(np.log(variance) + (EFFECTS - 0.4) ** 2 / variance).sum(1) / 2
    masses = np.exp(fit - 0.002 * np.log(TAU) - rate / TAU**2)
    return masses / masses.sum()


def meta_analysis(form="marginal"):
    with pm.Model() as model:
        tau = pm.Deterministic("tau", pm.Gamma("precision", 0.001, 0.001) ** -0.5)
        if form == "centred":
            pm.Normal("y", pm.Normal("theta", 0.4, tau, shape=6), ERRORS, observed=EFFECTS)
        elif form == "multivariate":
            theta = pm.MvNormal("theta", np.full(6, 0.4), tau**2 * np.eye(6))
            pm.Normal("y", theta, ERRORS, observed=EFFECTS)
        else:
            pm.Normal("y", 0.4, (ERRORS**2 + tau**2) ** 0.5, observed=EFFECTS)
    return model


def meta_draws(seed):
    rng = np.random.default_rng(seed)
    tau = rng.choice(TAU, (4, 1000), p=tau_masses(0.001)) * rng.lognormal(0, 1e-4, (4, 1000))
    precision = ERRORS**-2 + tau[..., None] ** -2
    mean = (EFFECTS / ERRORS**2 + 0.4 / tau[..., None] ** 2) / precision
    return posterior(precision=tau**-2, tau=tau, theta=rng.normal(mean, precision**-0.5))


@pytest.mark.parametrize("form", ["marginal", "centred", "multivariate"])
def test_a_vague_gamma_with_a_smaller_rate_is_right_or_refused(form):
    rates, model = [7e-4, 1e-4, 1e-5, 1e-9], meta_analysis(form)
    exact = np.array([tau_masses(rate) @ TAU for rate in rates])
    for seed in range(10):
        result = nef.reweight(meta_draws(seed), {"precision.beta": rates}, model=model)
        assert result["estimate"]["tau"].isnull().values.tolist()[::3] == [False, True]
        assert_right_or_refused(result, "tau", exact)


def test_the_search_does_not_blame_the_prior_for_the_limit_of_the_draws():
    assert tau_masses(1e-9) @ TAU < 0.15
    point = nef.tipping_point(meta_draws(0), "tau", 0.15, "precision.beta", model=meta_analysis())
    assert not point.found
    assert 1e-9 < point.searched[0] < 5e-4
    assert "allows no more" not in repr(point)


def test_a_heavier_tail_that_the_data_rule_out_is_no_obstacle():
    with pm.Model():
        pm.Normal("y", pm.Normal("mu", 0, 1), 0.2, observed=0.5)
        draws = np.random.default_rng(0).normal(12.5 / 26, 26**-0.5, (4, 1000))
        result = nef.reweight(posterior(mu=draws), {"mu.sigma": [1e6]})
    assert abs(result["estimate"]["mu"] - 0.5) < 4 * result["mcse"]["mu"] < 0.016


def test_errors_cover_up_to_the_last_setting_that_is_given():
    model, alphas = rate_model(), np.array([4, 7, 10])
    results = [
        nef.reweight(rate_draws((4, 1000), seed), {"rate.alpha": alphas}, model=model)
        for seed in range(60)
    ]
    estimate, mcse = (np.array([r[g]["rate"] for r in results]) for g in ("estimate", "mcse"))
    z = ((estimate - rate_posterior(alphas).mean()) / mcse)[np.isfinite(estimate)]
    assert z.size > 130
    assert 0.6 < np.sqrt(np.mean(z**2)) < 1.2


def test_a_target_within_the_error_is_not_called_out_of_reach():
    """The mean tends to 5 from below as the prior widens, and the draws put that limit nearby."""
    draws = np.random.default_rng(0).normal(5 / 1.0001, 0.1, (4, 1000))
    with pm.Model():
        pm.Normal("y", pm.Normal("mu", 0, 10), 0.1, observed=5.0)
        point = nef.tipping_point(posterior(mu=draws), "mu", draws.mean() + 0.002, "mu.sigma")
    assert "may or may not reach" in repr(point)
    assert "within the Monte Carlo error" in point.reason


def test_a_count_that_the_data_hardly_bound():
    sizes = np.arange(1, 200_000)

    def masses(p):
        return special.softmax(stats.geom.logpmf(sizes, p) + stats.betabinom.logpmf(5, sizes, 1, 1))

    values = [0.018, 0.005, 0.002]
    present, exact = masses(0.02), [masses(p) @ sizes for p in values]
    with pm.Model():
        pm.BetaBinomial("y", n=pm.Geometric("size", 0.02), alpha=1, beta=1, observed=5)
        for seed in range(10):
            idata = posterior(size=np.random.default_rng(seed).choice(sizes, (4, 1000), p=present))
            result = nef.reweight(idata, {"size.p": values})
            assert np.isfinite(result["estimate"]["size"][0])
            assert_right_or_refused(result, "size", exact)


def test_an_indicator_that_is_on_in_every_draw():
    """The Bayes factor for the effect is 3.4 million, which a prior of 1e-7 overturns."""
    with pm.Model():
        pm.Normal("y", pm.Bernoulli("on", 0.5) * pm.Normal("b", 0, 3), 1, observed=6.0)
        b = np.random.default_rng(0).normal(5.4, 0.9**0.5, (4, 1000))
        result = nef.reweight(posterior(on=np.ones(b.shape, int), b=b), {"on.p": [0.01, 1e-7]})
    np.testing.assert_allclose(result["estimate"]["b"], [5.4, np.nan], atol=0.06)
