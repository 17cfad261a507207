"""A model written with pymc.dims gives what its plain form gives."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytest
import xarray as xr
from pymc.model.transform.optimization import freeze_dims_and_data

import pymc_nefsens as nef
from pymc_nefsens.analysis.hyperparameters.selection import select_to_set
from tests.analysis.exact_posteriors import assert_derivative, posterior

COORDS = {"site": ["a", "b", "c"]}
CENTRES, Y = np.array([0.0, 1.0, 2.0]), np.array([1.0, 2.0, 4.0])


def build(library, by_site):
    with pm.Model(coords=COORDS) as model:
        scale = library.Data("scale", np.array(2.0))
        tau = library.Gamma("tau", 2, 3)
        z = library.Normal("z", 0, 1, dims="site")
        base = library.Normal("base", by_site(CENTRES), scale, dims="site")
        theta = library.Deterministic("theta", base + scale * tau * z, dims="site")
        library.Potential("ridge", -(scale * theta**2).sum() / 50)
        library.Normal("y", theta, 1, observed=by_site(Y), dims="site")
    return model


@pytest.mark.filterwarnings("ignore:Every row is unreliable")
def test_the_same_results_also_after_set_data():
    plain = build(pm, np.asarray)
    labelled = build(pmd, lambda values: pmd.as_xtensor(values, dims=("site",)))
    rng = np.random.default_rng(0)
    draws = {name: rng.normal(size=(2, 300, 3)) for name in ("z", "base", "theta")}
    idata = posterior(
        {name: ["site"] for name in draws}, COORDS, tau=rng.gamma(2, size=(2, 300)), **draws
    )
    for scale in (2.0, 0.5):
        results = []
        for model in (plain, labelled):
            model.set_data("scale", scale)
            current = pm.compute_deterministics(
                idata["posterior"].to_dataset(), model=plain, progressbar=False
            )
            idata["posterior"]["theta"] = current["theta"]
            results.append(nef.sensitivity(idata, model=model))
        for group in ("derivative", "hyperparameters"):
            xr.testing.assert_allclose(*(result[group].to_dataset() for result in results))
        assert results[1]["left_out"]["name"].values.tolist() == ["z.mu", "z.sigma", "ridge"]

    point = {"tau_log__": 0.3, "z": Y, "base": CENTRES}
    densities = []
    for model in (plain, labelled):
        copy = select_to_set(model, ["tau.beta"]).changed_model({"tau.beta": 7})
        densities.append(copy.compile_logp(mode="FAST_COMPILE")(point))
    assert densities[0] == pytest.approx(densities[1])


@pytest.mark.parametrize("library", [pm, pmd])
def test_a_frozen_model_has_the_same_hyperparameters(library):
    by_site = np.asarray if library is pm else lambda x: pmd.as_xtensor(x, dims=("site",))
    model = build(library, by_site)
    frozen = freeze_dims_and_data(model)
    pd.testing.assert_frame_equal(nef.hyperparameters(frozen), nef.hyperparameters(model))
    point = {"tau_log__": 0.3, "z": Y, "base": CENTRES}
    copy = select_to_set(frozen, ["scale"]).changed_model({"scale": 0.5})
    typed = build(pm, np.asarray)
    typed.set_data("scale", 0.5)
    ours, expected = (each.compile_logp(mode="FAST_COMPILE")(point) for each in (copy, typed))
    assert ours == pytest.approx(expected)


@pytest.mark.parametrize(("library", "axis"), [(pm, "dims"), (pmd, "core_dims")])
def test_effects_that_sum_to_zero_along_a_dimension(library, axis):
    """Each has the variance sigma² (1 - 1/3)."""
    with pm.Model(coords=COORDS):
        library.ZeroSumNormal("z", sigma=2.0, **{axis: "site"})
        z = np.random.default_rng(0).normal(0, 2, (4, 1000, 3))
        idata = posterior({"z": ["site"]}, COORDS, z=z - z.mean(-1, keepdims=True))
        sens = nef.sensitivity(idata, quantities={"square": lambda p: (p["z"] ** 2).mean("site")})
    assert_derivative(sens, "square", "z.sigma", 8 / 3, 0.3)
