"""Sds and ends of intervals are right, within their errors, or withheld."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_nefsens as nef
from pymc_nefsens.analysis.estimators.reweighting.figures import FIGURES, Beyond, weighted_figures
from pymc_nefsens.analysis.estimators.reweighting.reweighter import Reweighter
from pymc_nefsens.analysis.hyperparameters.selection import select_to_set
from pymc_nefsens.analysis.quantities import Quantities
from pymc_nefsens.analysis.reweighting import estimate_settings
from pymc_nefsens.core.draws import Draws
from tests.analysis.exact_posteriors import (
    autoregressive,
    posterior,
    rate_draws,
    rate_model,
    rate_posterior,
)

ALL = list(FIGURES.values())


def figures(series, weights=None, beyond=None):
    weights = np.ones(series.shape[1:]) if weights is None else weights
    beyond = beyond or Beyond(np.empty((len(series), 0)), np.empty(0))
    return weighted_figures(series, weights / weights.sum(), ALL, beyond)


def test_errors_allow_for_weights_and_autocorrelation():
    rng = np.random.default_rng(0)
    series = np.moveaxis(autoregressive(rng, 0.5, (4, 1000, 500)), -1, 0)
    found = figures(series, rng.lognormal(0, 0.5, (4, 1000)))
    exact = np.array([0, 1, *stats.norm.interval(0.95)])[:, None]
    coverage = (np.abs(found.values - exact) < 1.96 * found.errors).mean(1)
    assert ((coverage > 0.92) & (coverage < 0.99)).all(), coverage


def test_constants_events_and_draws_without_a_value():
    x = np.random.default_rng(0).random((4, 1000))
    series = np.array([np.full(x.shape, 0.1), x < 0.25, np.where(x < 0.5, x, np.nan), x + np.inf])
    found = figures(series, 1.0 * (x < 0.5))
    exact = [
        [0.1, 0, 0.1, 0.1],
        [0.5, 0.5, 0, 1],
        [0.25, 0.144, 0.0125, 0.4875],
        [np.inf] + [np.nan] * 3,
    ]
    np.testing.assert_allclose(found.values.T, exact, atol=0.02)
    assert found.values[1, 0] == 0 and (found.withheld == "").all()


def test_mass_beyond_the_draws_withholds_only_what_it_moves():
    series = np.random.default_rng(0).normal(size=(2, 4, 1000))
    # A hundredth just past the first's draws, and a millionth very far from the second's.
    beyond = Beyond(np.array([[4.0, 0.0], [0.0, -1e3]]), np.array([1e-2, 1e-6]))
    is_withheld = figures(series, beyond=beyond).withheld != ""
    assert is_withheld.T.tolist() == [[False, False, False, True], [False, True, False, False]]


@pytest.mark.filterwarnings("ignore:No estimate")
def test_a_tail_that_three_studies_leave_open():
    """Under a half-Cauchy, tau's tail falls as its fifth power, which no draw shows."""
    y, se, grid = np.array([-0.3, -0.7, 0.5]), 0.4, np.geomspace(1e-6, 1e4, 20_000)
    fit = stats.norm.logpdf(y[:, None], 0, np.hypot(se, grid)).sum(0) + np.log(grid)
    old, new = (
        special.softmax(fit + law.logpdf(grid))
        for law in (stats.halfnorm(0, 0.5), stats.halfcauchy(0, 0.15))
    )
    sd = np.sqrt(new @ (grid - new @ grid) ** 2)
    exact = [new @ grid, sd, *np.interp([0.025, 0.975], new.cumsum(), grid)]
    errors, given = ["mcse", "sd_mcse", "lower_mcse", "upper_mcse"], np.zeros(4)
    with pm.Model():
        pm.Normal("y", 0, (se**2 + pm.HalfNormal("tau", 0.5) ** 2) ** 0.5, observed=y)
        for seed in range(8):
            idata = posterior(tau=np.random.default_rng(seed).choice(grid, (4, 1000), p=old))
            result = nef.reweight(idata, {"tau": pm.HalfCauchy.dist(0.15)})
            found, mcse = (
                np.array([result[g]["tau"].item() for g in gs]) for gs in (FIGURES, errors)
            )
            assert not (np.abs(found - exact) > 4 * mcse).any()
            assert np.isfinite(found).all() or nef.summary(result)["reason"].iloc[1]
            given += np.isfinite(found)
    assert given[0] > 4 > given[1]  # Most runs give the mean, and withhold the sd.


def test_a_refit_gives_what_the_weights_withhold():
    def refit(settings):
        exact = posterior(rate=rate_posterior(7.5).rvs((4, 1000), random_state=1))
        return [Quantities(Draws.read(exact, rate_model(7.5))) for _ in settings]

    model, settings = rate_model(), [{"rate.alpha": 2.1}, {"rate.alpha": 7.5}]
    quantities = Quantities(Draws.read(rate_draws((4, 1000)), model))
    reweighter = Reweighter(quantities, select_to_set(model, ["rate.alpha"]))
    plain, result = (estimate_settings(reweighter, settings, each) for each in (None, refit))
    assert plain["estimate"]["rate"].notnull().all() and plain["upper"]["rate"][1].isnull()
    assert result["diagnostics"]["refitted"].values.tolist() == [False, True]
    gap = result["upper"]["rate"][1] - rate_posterior(7.5).ppf(0.975)
    assert abs(gap) < 4 * result["upper_mcse"]["rate"][1] < 0.4
