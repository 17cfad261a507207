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

SIZE = (4, 1000)


def assert_within_errors(result, name, **exact):
    for group, truth in exact.items():
        error = result["mcse" if group == "estimate" else f"{group}_mcse"][name].values
        assert (np.abs(result[group][name].values - truth) < 4 * error).all(), group


def test_distant_gamma_priors_are_reached():
    settings = {"rate.alpha": [2.5, 200.0, 2.0], "rate.beta": [1.0, 1.0, 300.0]}
    result = nef.reweight(rate_draws(SIZE), settings, model=rate_model(), moment_match=True)
    exact = rate_posterior(*map(np.array, settings.values()))
    assert_within_errors(
        result, "rate", estimate=exact.mean(), sd=exact.std(), upper=exact.ppf(0.975)
    )
    diagnostics = result["diagnostics"]
    assert diagnostics["moment_matched"].values.tolist() == [False, True, True]

    def log_evidence(alpha, beta):
        prior = alpha * np.log(beta) - special.gammaln(alpha)
        return prior + special.gammaln(alpha + 12) - (alpha + 12) * np.log(beta + 3)

    ratios = log_evidence(*map(np.array, settings.values())) - log_evidence(2, 1)
    np.testing.assert_allclose(diagnostics["log_evidence_ratio"], ratios, atol=0.05)


def test_correlated_coefficients_and_their_functions_are_moved():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(20, 1)) + 0.3 * rng.normal(size=(20, 4))
    y = design @ [2, -1, 1, 0] + rng.normal(size=20)
    with pm.Model() as model:
        b = pm.Normal("b", 0, 5, shape=4)
        pm.Deterministic("total", b.sum())
        pm.Normal("y", design @ b, 1, observed=y)

    def exact(sigma):
        covariance = np.linalg.inv(design.T @ design + np.eye(4) / sigma**2)
        return stats.multivariate_normal(covariance @ design.T @ y, covariance)

    draws = exact(5).rvs(SIZE, random_state=1)
    idata, options = posterior(b=draws, total=draws.sum(-1)), {"model": model, "moment_match": True}
    result = nef.reweight(idata, {"b.sigma": [0.1]}, **options)
    assert_within_errors(result, "b", estimate=exact(0.1).mean[:, None])
    assert_within_errors(
        result, "total", estimate=exact(0.1).mean.sum(), sd=exact(0.1).cov.sum() ** 0.5
    )

    # The model cannot compute a variable that the user added, so it must not keep its old draws.
    idata["posterior"]["added"] = idata["posterior"]["total"] * 2
    for chosen in (
        {"var_names": "added"},
        {"var_names": [], "quantities": {"f": lambda p: p["added"] > 0.5 + p["total"]}},
    ):
        with pytest.warns(nef.ReweightingWarning, match="cannot compute"):
            result = nef.reweight(idata, {"b.sigma": [0.1]}, **chosen, **options)
        assert result["estimate"].to_dataset().to_dataarray().isnull().all()


@pytest.mark.filterwarnings("ignore::pymc_nefsens.ReweightingWarning")
def test_a_plateau_beyond_the_draws_is_reached_or_refused():
    """A smaller rate opens precisions that no draw has, and Pareto k may not show it."""
    y, grid = np.array([0.1, 0.9, -0.4, 0.5]), np.linspace(-8, 40, 20_001)
    with pm.Model() as model:
        precision = pm.Gamma("precision", 0.001, 0.001)
        pm.Normal("y", 0, (1 / precision + 0.16) ** 0.5, observed=y)
    likelihood = stats.norm.logpdf(y, 0, (np.exp(-grid)[:, None] + 0.16) ** 0.5).sum(1)
    present, other = (
        special.softmax(0.001 * grid - rate * np.exp(grid) + likelihood) for rate in (1e-3, 1e-8)
    )
    options = {"model": model, "quantities": {"tau": lambda p: p["precision"] ** -0.5}}
    rng, reached = np.random.default_rng(0), []
    for _ in range(10):
        idata = posterior(precision=np.exp(rng.choice(grid, SIZE, p=present)))
        result = nef.reweight(idata, {"precision.beta": 1e-8}, moment_match=True, **options)
        assert_right_or_refused(result, "tau", other @ np.exp(-grid / 2))
        reached.append(result["diagnostics"]["moment_matched"].item())
    assert any(reached)


def test_errors_hold_with_hundreds_of_parameters():
    y, rng = np.linspace(-2, 2, 50), np.random.default_rng(0)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b", 0, 0.5, shape=50), 1, observed=y)
        pm.Normal("idle", shape=250)
    idata = posterior(
        b=rng.normal(0.2 * y, 0.2**0.5, (*SIZE, 50)), idle=rng.normal(size=(*SIZE, 250))
    )
    sigmas = np.array([0.1, 0.2, 1.5])
    result = nef.reweight(idata, {"b.sigma": sigmas}, model=model, var_names="b", moment_match=True)
    z = (result["sd"]["b"] - (1 + sigmas**-2) ** -0.5) / result["sd_mcse"]["b"]
    assert (np.sqrt((z.values**2).mean(0)) < 1.5).all()


@pytest.mark.filterwarnings("ignore::pymc_nefsens.ReweightingWarning")
def test_a_funnel_that_no_map_fits_is_refused():
    """With three studies, the draws of the mean are far too heavy-tailed for a tiny spread."""
    y, errors, taus = (
        np.array([-0.05, -0.22, 1.02]),
        np.array([0.45, 0.29, 0.52]),
        np.geomspace(1e-7, 1e4, 4000),
    )
    with pm.Model() as model:
        pm.Normal(
            "y",
            pm.Normal("d", 0, 10),
            (pm.HalfCauchy("tau", 1) ** 2 + errors**2) ** 0.5,
            observed=y,
        )
    variances = taus[:, None] ** 2 + errors**2
    precision = (1 / variances).sum(1) + 0.01
    mean = (y / variances).sum(1) / precision
    misfit = (
        np.log(variances).sum(1)
        + np.log(precision)
        + (y**2 / variances).sum(1)
        - mean**2 * precision
    )
    present, tight = (
        special.softmax(np.log(taus) + stats.cauchy.logpdf(taus, 0, b) - misfit / 2)
        for b in (1, 0.001)
    )
    exact = np.sqrt(tight @ (1 / precision + mean**2) - (tight @ mean) ** 2)
    rng = np.random.default_rng(0)
    for _ in range(8):
        at = rng.choice(len(taus), SIZE, p=present)
        idata = posterior(tau=taus[at], d=rng.normal(mean[at], precision[at] ** -0.5))
        result = nef.reweight(idata, {"tau.beta": 0.001}, model=model, moment_match=True)
        assert not abs(result["sd"]["d"].item() - exact) > 4 * result["sd_mcse"]["d"].item()


def test_angles_are_not_moved():
    with pm.Model() as model:
        pm.VonMises("angle", 0, 50)
    idata = posterior(angle=np.random.default_rng(0).vonmises(0, 50, SIZE))
    with pytest.warns(nef.ReweightingWarning, match="round a circle"):
        nef.reweight(idata, {"angle.mu": 3}, model=model, moment_match=True)
