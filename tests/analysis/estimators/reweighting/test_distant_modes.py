import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_nefsens as nef
from tests.analysis.exact_posteriors import posterior

Y, SIZE = np.array([0.1, 0.9, -0.4, 0.5, 1.3, 0.2]), (4, 1000)
LOG_SD = np.linspace(-4, 15, 4001)


def given_sd(center):
    """The posterior of the log sd on its grid, and the mean and sd of mu given each."""
    variance = np.exp(2 * LOG_SD)
    precision = len(Y) / variance + 1e-4
    logs = -(len(Y) - 1) * LOG_SD - len(Y) * Y.var() / 2 / variance + stats.cauchy.logpdf(LOG_SD)
    logs += stats.norm.logpdf(Y.mean(), center, np.sqrt(1e4 + variance / len(Y)))
    return special.softmax(logs), (Y.sum() / variance + 1e-4 * center) / precision, precision**-0.5


def exact_mean(center):
    mass, mean, _ = given_sd(center)
    return mass @ mean


@pytest.fixture(scope="module")
def fit():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 100), np.exp(pm.Cauchy("log_sd", 0, 1)), observed=Y)
    rng, (mass, mean, sd) = np.random.default_rng(0), given_sd(0)
    at = rng.choice(len(mass), SIZE, p=mass)
    return posterior(log_sd=LOG_SD[at], mu=rng.normal(mean[at], sd[at])), model


def test_a_shift_that_a_large_sd_would_absorb_is_refused(fit):
    idata, model = fit
    assert exact_mean(1500) > 1000
    with pytest.warns(nef.ReweightingWarning, match="another mode"):
        result = nef.reweight(idata, {"mu.mu": [300, 1500]}, model=model, var_names="mu")
    assert result["diagnostics"]["ess"][1] > 3900
    np.testing.assert_allclose(result["estimate"]["mu"], [exact_mean(300), np.nan], atol=0.03)


def test_a_range_stops_before_it(fit):
    idata, model = fit
    row = nef.report(idata, model=model, var_names="mu").loc["mu.mu"]
    assert row["verdict"] == "robust" and not row["upper_moved"] and row["upper"] > 300
    assert exact_mean(row["upper"]) == pytest.approx(exact_mean(0), abs=0.05)


def test_a_wider_prior_is_no_contradiction(fit):
    idata, model = fit
    result = nef.reweight(idata, {"mu.sigma": [1e12]}, model=model, var_names="mu")
    assert result["estimate"]["mu"].item() == pytest.approx(exact_mean(0), abs=0.03)


def test_a_log_concave_posterior_has_no_other_mode():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 100, shape=2), 1, observed=[0, 0])
    idata = posterior(mu=np.random.default_rng(0).normal(size=(*SIZE, 2)))
    result = nef.reweight(idata, {"mu.mu": [5000]}, model=model)
    np.testing.assert_allclose(result["estimate"]["mu"], 0.5, atol=0.08)
