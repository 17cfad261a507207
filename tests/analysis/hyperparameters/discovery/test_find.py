"""Each way in which a number is left out, with the reason that the user is given."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms

import pymc_nefsens as nef

pytestmark = pytest.mark.filterwarnings("ignore:Data in")

X = np.linspace(0, 1, 4)
WITH_GAP = np.ma.masked_less([1.0, -1, 2, 3], 0)


def observe(mean, sigma=1):
    pm.Normal("y", mean, sigma, observed=X)


def offsets():
    return pm.Normal("z", shape=4)


def jittered_cholesky():
    return pt.linalg.cholesky(pm.HalfNormal("a") ** 2 * np.eye(4) + 1e-6 * pt.eye(4))


def data_in_a_function():
    precision = pm.Data("c", 1.0)
    pm.CustomDist("v", 2.0, logp=lambda x, mean: -precision * (x - mean) ** 2)


@pytest.mark.parametrize(
    ("build", "name", "reason"),
    [
        (lambda: pm.Normal("v", pm.Data("c", np.array(3))), "c", "whole numbers"),
        (lambda: pm.Normal("v", 2 * pm.Data("c", [1, 2])), "c", "not given directly"),
        (data_in_a_function, "c", "uses it directly"),
        (lambda: pm.Normal("v", np.arange(1001.0)), "v.mu", "1,001 entries"),
        (lambda: pm.Normal("v", [np.inf, 1]), "v.mu[0]", "infinite"),
        (lambda: [pm.Flat("v.mu"), pm.Normal("v")], "v.mu (the argument)", "same name"),
        (lambda: pm.Normal("y", 0, X + 1, observed=WITH_GAP), "y.sigma", "imputation has split"),
        (lambda: pm.MvNormal("y", X, np.eye(4), observed=WITH_GAP), "y.mu", "one density"),
        (lambda: pm.Normal("v", transform=transforms.Interval(0, 1)), "v.transform", "Interval"),
        (lambda: pm.Uniform("v", 0, [2, 3], transform=transforms.ordered), "v.upper", "transform"),
        (lambda: pm.Triangular("v", lower=0, c=0, upper=1), "v.c", "mode of this Triangular"),
        (lambda: observe(pm.Flat("m"), pytensor.shared(2.0)), "y.sigma", "have no name"),
        (lambda: observe(offsets() * (X + 2)), "y.mu", "have no name"),
        (lambda: observe(pm.Flat("m") + 2.5 * offsets()), "y.mu", "varying z.sigma"),
        (
            lambda: observe(0.1 * (s := pm.HalfNormal("s")) * pm.HalfCauchy("t", 1), s),
            "y.mu",
            "t.beta",
        ),
        (lambda: observe(0.1 * (s := pm.HalfNormal("s")), s), "y.mu", "have no name"),
        (lambda: observe(2.5 * pm.Normal("m", 1, 1)), "y.mu", "have no name"),
        (lambda: observe(3 + 2.5 * offsets()), "y.mu", "have no name"),
        (lambda: observe(jittered_cholesky() @ offsets()), "z.sigma", "non-centred"),
        (lambda: observe(offsets() * pm.Gamma("t", 1, 1) ** -0.5), "z.sigma", "non-centred"),
        (lambda: observe(offsets() * pt.exp(pm.Normal("t") / 2)), "z.sigma", "non-centred"),
    ],
)
def test_a_number_that_is_left_out_has_its_reason(build, name, reason):
    with pm.Model():
        build()
        row = nef.hyperparameters().loc[name]
    assert not row["included"]
    assert reason in row["reason"]


def test_an_argument_with_the_name_of_a_variable_is_listed_once():
    with pm.Model():
        pm.Flat("v.mu")
        pm.Normal("v")
        assert list(nef.hyperparameters().index) == ["v.sigma", "v.mu (the argument)"]


def test_a_coefficient_does_not_replace_data_of_the_same_name():
    with pm.Model():
        pm.Normal("u", pm.Data("v.sigma.factor", 3.0) + 1)
        pm.Normal("v", 0, 2.5 * pm.HalfNormal("s"))
        table = nef.hyperparameters()
    assert table.loc["v.sigma.factor", "value"] == 3
    assert "varying s.sigma" in table.loc["v.sigma", "reason"]
