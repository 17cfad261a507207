"""Files written in format 1 keep opening. Never regenerate them: add files for a new format."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import pymc_nefsens as nef

SAVED = Path(__file__).with_name("saved")


def test_a_saved_sensitivity_is_tabulated():
    sens = xr.load_datatree(SAVED / "sensitivity_format_1.nc")
    table = nef.summary(sens, round_to="none")
    stored = sens["derivative"]["mu"].sel(cluster=1, hyperparameter="mu.mu0")
    assert len(table) == 12
    assert table.loc[("mu[1]", "mu.mu0"), "derivative"] == stored


def test_saved_means_under_other_priors_are_tabulated_and_drawn():
    result = xr.load_datatree(SAVED / "reweight_format_1.nc")
    table = nef.summary(result, round_to="none")
    assert list(table) == ["mean", "mcse", "reason"]
    assert table.loc[("mu[b$]", "mu.sigma=0.8"), "mean"] == result["estimate"]["mu"][1, 0]
    assert "[1] Pareto k is inf" in repr(table)
    drawn = nef.plot_forest(result, backend="none").get_viz(
        "point", quantity=1, source="reweighted"
    )
    assert drawn["x"] == result["estimate"]["mu"].values[1, 0]


def test_saved_draws_keep_their_labels():
    idata = xr.load_datatree(SAVED / "draws_format_1.nc")
    with nef.mixture_model([0, 1, 2, 3, 4, 6], nef.families.Poisson(), 2, m=1, mu0=4):
        sens = nef.sensitivity(idata)
    # Ordering instead of the recorded "kl" labels would move some draws, and so these means.
    assert idata["relabeling"].attrs["method"] == "kl"
    for name in ("w", "mu"):
        saved = idata["posterior"][name].mean(["chain", "draw"])
        np.testing.assert_allclose(sens["estimate"][name], saved, 1e-12)


def table_model(counts=(21, 30, 17, 0, 12, 4, 9)):
    columns = {"exposure": [1] * 6 + [1.5], "counts": counts, "censored": np.arange(7) == 5}
    return nef.mixture_model([0, 1, 2, 4, 9, 9, 14], nef.families.Poisson(), 2, 1, 4, **columns)


def test_a_table_saved_by_row_is_still_the_models():
    idata = xr.load_datatree(SAVED / "table_draws_format_1.nc")
    means = idata["posterior"]["mu"].mean(["chain", "draw"])
    with table_model():
        np.testing.assert_allclose(nef.sensitivity(idata)["estimate"]["mu"], means)
        assert nef.membership(idata).sizes == {"observation": 7, "cluster": 2}
        assert nef.loo(idata).n_data_points == 93
    with table_model([21, 30, 17, 0, 11, 5, 9]), pytest.raises(ValueError, match="'counts' has 11"):
        nef.sensitivity(idata)
