import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pymc_nefsens as nef
from tests.analysis.exact_posteriors import posterior, rate_draws, rate_model

MODEL = rate_model()


def spoiled(value):
    idata = rate_draws((2, 50))
    idata["posterior"]["rate"][1, 7] = value
    return idata


def with_observed(y):
    idata = rate_draws((2, 50))
    idata["observed_data"] = xr.Dataset({"y": ("row", y)})
    return idata


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: posterior(other=np.ones((2, 50))), "'rate' is not in the posterior"),
        (lambda: posterior(rate=np.ones((2, 50, 3))), r"'rate' has shape \(\) there"),
        (lambda: spoiled(np.nan), "'rate' hold nan, first in chain 1 at draw 7"),
        (lambda: spoiled(np.nan).chunk(draw=5), "'rate' hold nan, first in chain 1 at draw 7"),
        (lambda: spoiled(-2.0), "chain 1 at draw 7, where rate = -2"),
        (lambda: with_observed([3, 9, 4]), "'y' has 5 at position 1 in the model and 9"),
        (lambda: with_observed([3, 5]), "'y' has 3 values in the model and 2"),
        (xr.DataTree, "no posterior group"),
    ],
)
def test_draws_that_are_not_the_models(make, message):
    with pytest.raises(ValueError, match=message):
        nef.sensitivity(make(), model=MODEL)


def test_data_changed_since_sampling():
    idata = rate_draws((2, 50))
    idata["constant_data"] = xr.Dataset({"shape": 2.0})
    with pm.Model():
        pm.Gamma("rate", pm.Data("shape", 3.0), 1)
        with pytest.raises(ValueError, match=r"'shape' has 3.0 at position 0 in the model and 2.0"):
            nef.sensitivity(idata)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stat": "median"}, "stat must be one of"),
        ({"stat": "quantile"}, "prob must be one number"),
        ({"stat": "quantile", "prob": 95}, "but it is 95"),
        ({"prob": 0.5}, "goes with stat='quantile'"),
        ({"threshold": -1}, "threshold must be a positive number"),
        ({"hyperparameters": ["rate.scale"]}, r"no hyperparameter 'rate.scale'.*'rate.beta'"),
        ({"hyperparameters": []}, "hyperparameters is empty"),
        ({"steps": {"rate.alpha": 0}}, "step of 'rate.alpha' must be a positive number"),
        ({"steps": {"alpha": 1}}, "no hyperparameter 'alpha'"),
        ({"var_names": ["speed"]}, "speed"),
        ({"var_names": []}, "selects nothing"),
        ({"coords": {"site": [0]}}, r"coords names \['site'\]"),
        ({"quantities": {"q": 3}}, "must map names to functions"),
        ({"quantities": {"rate": np.log}}, "'rate' has the name of a variable"),
        ({"quantities": {"q": lambda p: p["rate"].values}}, "'q' must return a DataArray"),
        ({"quantities": {"q": lambda p: p["rate"].mean()}}, "'q' must have a value for every"),
        ({"quantities": {"q": lambda p: p["speed"]}}, "raised by the quantity 'q'"),
    ],
)
def test_arguments(options, message):
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        nef.sensitivity(rate_draws((2, 50)), model=MODEL, **options)


def test_an_absurd_size():
    with pm.Model():
        pm.Normal("x", shape=5000)
        with pytest.raises(ValueError, match="5,000 quantities × 10,000 hyperparameters"):
            nef.sensitivity(posterior(x=np.zeros((1, 4, 5000))), elementwise=True)


@pytest.mark.parametrize("function", [nef.sensitivity, nef.relabel, nef.loo, nef.membership])
def test_something_that_only_wraps_a_model(function):
    with pytest.raises(
        TypeError, match=r"must be a pymc.Model or a bambi.Model, not builtins.list"
    ):
        function(rate_draws(), model=[rate_model()])
