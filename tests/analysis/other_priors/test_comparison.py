import numpy as np
import pytest
from scipy import stats

import pymc_nefsens as nef
from tests.analysis.exact_posteriors import means_fit


@pytest.fixture(scope="module")
def result():
    idata, model = means_fit()
    others = {"moved": {"mu.mu[b$]": 0.8}, "firm": {"mu.sigma[a]": 0.5}}
    event = {"a/b": lambda p: p["mu"].sel(site="b$") > 0}
    return nef.reweight(idata, others, model=model, quantities=event)


def test_each_setting_stands_beside_the_present_prior(result):
    table = nef.summary(result, var_names="mu")
    assert table.index.unique("quantity").tolist() == ["mu[a]", "mu[b$]", "mu[<c>]"]
    for setting, mean in (("(present)", 1.0), ("moved", 1.4)):
        law, row = stats.norm(mean, 0.5**0.5), table.loc["mu[b$]", setting]
        exact = [mean, law.std(), *law.interval(0.95)]
        np.testing.assert_allclose(row[["mean", "sd", "lower", "upper"]].tolist(), exact, atol=0.06)
    assert "moved: mu.mu[b$]=0.8; log evidence ratio" in repr(table)


def test_the_shift_follows_an_end_and_the_probit_of_a_probability(result):
    shift = nef.summary(result)["shift"]
    upper = stats.norm(0.2, 0.2**0.5).ppf(0.975) - stats.norm(0.5, 0.5**0.5).ppf(0.975)
    assert shift["mu[a]", "firm"] == pytest.approx(upper / 0.5**0.5, abs=0.06)
    assert shift["a/b", "moved"] == pytest.approx(0.4 / 0.5**0.5, abs=0.03)


def test_selections(result):
    table = nef.summary(result, var_names="mu", coords={"setting": "firm", "site": "a"})
    assert table.index.tolist() == [("mu[a]", "(present)"), ("mu[a]", "firm")]
    with pytest.raises(ValueError, match="has settings"):
        nef.summary(result, hyperparameters="mu.mu")


def test_equal_settings_get_distinct_labels():
    idata, model = means_fit()
    table = nef.summary(nef.reweight(idata, {"mu.mu": [0.1, 0.1], "mu.sigma": 0.9}, model=model))
    assert table.index.is_unique and "1: mu.mu=0.1, mu.sigma=0.9" in table.index.levels[1]
