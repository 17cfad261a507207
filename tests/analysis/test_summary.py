import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pymc_nefsens as nef
from tests.analysis.exact_posteriors import means_fit, pick, posterior

ODD_NAME = "<b>a/$b$</b>[0]::c"


@pytest.fixture(scope="module")
def sens():
    idata, model = means_fit()
    with model:
        pm.Potential("ridge", 0 * model["mu"].sum())
    quantities = {ODD_NAME: lambda p: p["mu"].sum("site")}
    return nef.sensitivity(idata, model=model, quantities=quantities)


def test_rows_are_labelled_and_the_most_sensitive_come_first(sens):
    table = nef.summary(sens, round_to="none")
    assert table.index[0] == (ODD_NAME, "mu.sigma")
    assert table["standardized"].abs().is_monotonic_decreasing
    row = table.loc[("mu[b$]", "mu.sigma")]
    assert row["derivative"] == pick(sens, "derivative", "mu", "mu.sigma")[1]
    assert (row["value"], row["step"]) == pytest.approx((1, 0.5**0.5))


def test_figures_keep_the_digits_that_their_error_supports(sens):
    rounded, raw = nef.summary(sens), nef.summary(sens, round_to="none")
    for index, row in raw.iterrows():
        decimals = 1 - int(np.floor(np.log10(row["mcse"])))
        for column in ("derivative", "mcse"):
            assert rounded.loc[index, column] == round(row[column], decimals)


def test_selection(sens):
    table = nef.summary(sens, var_names="mu", coords={"site": "a"}, hyperparameters="mu.mu")
    assert table.index.tolist() == [("mu[a]", "mu.mu")]
    assert len(nef.summary(sens, var_names=ODD_NAME)) == 2
    with pytest.raises(ValueError, match=r"no hyperparameter 'mu.tau'"):
        nef.summary(sens, hyperparameters="mu.tau")


def test_names_stay_text_and_what_was_left_out_is_shown(sens):
    table = nef.summary(sens)
    text, page = repr(table), table._repr_html_()
    assert ODD_NAME in text
    assert "&lt;b&gt;a/$b$" in page
    assert "<b>" not in page
    assert "mathjax_ignore" in page
    assert all("Left out: ridge" in shown for shown in (text, page))


def test_a_long_table_prints_short():
    with pm.Model():
        pm.Normal("x", shape=1000)
        idata = posterior(x=np.random.default_rng(0).normal(size=(2, 50, 1000)))
        table = nef.summary(nef.sensitivity(idata))
    lines = repr(table).splitlines()
    assert len(table) == 2000
    assert len(lines) < 60
    assert "1,960 more rows" in repr(table)
    assert repr(table).count("too few effective draws") <= 1


def test_the_result_survives_netcdf(sens, tmp_path):
    sens.to_netcdf(tmp_path / "sens.nc")
    with xr.open_datatree(tmp_path / "sens.nc") as reopened:
        table = nef.summary(reopened)
    pd.testing.assert_frame_equal(table, nef.summary(sens))
    assert repr(table) == repr(nef.summary(sens))


def test_other_objects_are_refused(sens):
    with pytest.raises(TypeError, match=r"result of nef.sensitivity"):
        nef.summary(means_fit()[0])
    newer = sens.copy()
    newer.attrs["format_version"] = 99
    with pytest.raises(ValueError, match="format_version 99"):
        nef.summary(newer)


def test_the_closing_line_names_what_has_no_verdict(sens):
    text = " ".join(repr(nef.summary(sens)).split())
    assert text.endswith("In all: 8 sensitive. Not varied, so without a verdict: ridge.")


def test_two_patterns_that_match_one_variable_select_it_once(sens):
    table = nef.summary(sens, var_names=["^m", "u$"], filter_vars="regex")
    assert table.index.equals(nef.summary(sens, var_names="mu").index)
