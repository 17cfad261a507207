import numpy as np
import pytest

import pymc_nefsens as nef
from pymc_nefsens.analysis.report.decisions import read_decision
from pymc_nefsens.core.draws import Draws
from tests.analysis.exact_posteriors import means_fit
from tests.analysis.report.normal_mean import NormalMean


@pytest.mark.parametrize(("y", "method"), [(2.5, "reweighting"), (6.0, "moment matching")])
def test_the_range_ends_where_the_decision_flips(y, method):
    case = NormalMean(y, 10)
    idata, model = case.fit()
    table = nef.report(idata, model=model, decision="P(d > 0) > 0.975")
    sigma, mu = table.loc[["d.sigma", "d.mu"], "lower"]
    exact = case.posterior(sigma=sigma).sf(0), case.posterior(mu=mu).sf(0)
    # Four standard errors of a probability from the 40,000 draws.
    np.testing.assert_allclose(exact, 0.975, atol=4 * np.sqrt(0.975 * 0.025 / 40_000))
    assert table["lower_moved"].all() and not table["upper_moved"].any()
    assert set(table["method"]) == {method} and "0.975 is true" in table.attrs["text"]


def test_a_false_decision_has_a_range_too():
    case = NormalMean(2.5, 1)
    idata, model = case.fit()
    table = nef.report(idata, model=model, decision="P(d > 0) > 97.5%")
    row = table.loc["d.sigma"]
    assert row["upper"] == pytest.approx(case.flips_at(0.975, "sigma", 1, 10), rel=0.05)
    assert row["verdict"] == "sensitive" and "is false" in table.attrs["text"]


def test_a_list_of_decisions_holds_until_the_first_flips():
    idata, model = NormalMean(2, 1).fit()
    table = nef.report(idata, model=model, decision=["E(d) > 0.5", "E(d) < 1.2", "P(d > -9) > 0.5"])
    row = table.loc["d.mu"]
    np.testing.assert_allclose(row[["lower", "upper"]].astype(float), [-1, 0.4], atol=0.05)
    assert row["quantity"] == "E(d) < 1.2"


@pytest.mark.parametrize("decision", ["E(d) > 0", "P(d > 0) > 0.5"])
def test_a_level_that_is_only_approached_is_not_crossed(decision):
    for seed in range(4):
        idata, model = NormalMean(2, 10).fit((4, 1000), seed)
        row = nef.report(idata, model=model, decision=decision, hyperparameters="d.sigma").iloc[0]
        assert not row["lower_moved"] and row["lower"] < 1 and row["verdict"] == "robust"


def test_a_decision_on_a_mean():
    idata, model = NormalMean(2, 1).fit()
    row = nef.report(idata, model=model, decision="E(d) > 0.5").loc["d.mu"]
    assert row["lower"] == pytest.approx(-1, abs=0.05) and not row["upper_moved"]


def test_a_decision_within_its_error_of_the_level_is_undecided():
    case = NormalMean(2, 10)
    idata, model = case.fit()
    level = (idata["posterior"]["d"] > 0).mean().item() - 1e-4
    table = nef.report(idata, model=model, decision=f"P(d > 0) > {level}")
    assert set(table["verdict"]) == {"undecided"}


@pytest.fixture(scope="module")
def draws():
    return Draws.read(*means_fit(size=(2, 50)))


@pytest.mark.parametrize(
    ("text", "event"),
    [
        ("P(mu[a] > 0.5) > 0.9", lambda mu: mu[..., 0] > 0.5),
        ("P(mu[<c>]<=mu[b$])<0.5", lambda mu: mu[..., 2] <= mu[..., 1]),
        (" P(-1e-1 < mu[1] < 1) >= .5 ", lambda mu: (mu[..., 1] > -0.1) & (mu[..., 1] < 1)),
        ("P(a > b) > 0.5", lambda mu: mu[..., 0] > mu[..., 1]),
        ("P(rounded >= 1) > 0.5", lambda mu: mu[..., 0].round() >= 1),
        ("P(rounded > 1) > 0.5", lambda mu: mu[..., 0].round() > 1),
    ],
)
def test_events_are_read_as_written(draws, text, event):
    functions = {
        "a > b": lambda p: p["mu"].sel(site="a") > p["mu"].sel(site="b$"),
        "rounded": lambda p: p["mu"].sel(site="a").round(),
    }
    margin = read_decision(text, draws, functions).function(draws.posterior)
    np.testing.assert_array_equal(margin > 0, event(draws.posterior["mu"].values))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mu[a] > 0", "none of the forms"),
        ("P(mu[a] > 0) > 95", "between 0 and 1"),
        ("P(nu > 0) > 0.9", "no quantity 'nu'"),
        ("P(mu > 0) > 0.9", "no single quantity 'mu'"),
        ("P(mu[a]) > 0.9", "not a condition"),
        ("P(1 > 0) > 0.9", "names no quantity"),
    ],
)
def test_a_bad_decision_is_named(draws, text, message):
    with pytest.raises(ValueError, match=message):
        read_decision(text, draws, None)
