"""The estimators work for a perturbation that is not a hyperparameter: a prior's power."""

import arviz as az
import numpy as np
import pymc as pm
import pytest

import pymc_nefsens as nef
from pymc_nefsens.analysis.estimators.effects import Question
from pymc_nefsens.analysis.estimators.reweighting.reweighter import Reweighter
from pymc_nefsens.analysis.perturbation import InvalidSettingError, Perturbation, Scores
from pymc_nefsens.analysis.quantities import Quantities
from pymc_nefsens.analysis.reweighting import ReweightingWarning, estimate_settings
from pymc_nefsens.analysis.sensitivity import estimate_sensitivity
from pymc_nefsens.analysis.tipping import find_tipping_point
from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.graph.factors import log_factor


class PriorPower(Perturbation):
    def __init__(self, model):
        super().__init__(model, {"power": 1.0})

    def scores(self, draws):
        scores = Scores(draws, 1)
        for positions, values in draws.blocks(["mu"]):
            scores.write(positions, log_factor(self.model, "mu", values))
        return scores

    def steps(self, draws, names):
        return {"power": 1.0}

    def variables(self, setting):
        return ["mu"]

    def log_factors(self, values, setting):
        if setting["power"] <= 0:
            raise InvalidSettingError("The power must be positive.")
        return {"mu": setting["power"] * log_factor(self.model, "mu", values)}

    def changed_model(self, setting):
        return normal_mean(setting["power"])


def normal_mean(power=1.0):
    """Under a standard normal prior to this power, the posterior mean is 6 / (3 + power)."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, power**-0.5), 1, observed=[1, 2, 3])
    return model


@pytest.fixture(scope="module", params=["in memory", "on Dask"])
def reweighter(request):
    model = normal_mean()
    idata = az.from_dict(
        {"posterior": {"mu": np.random.default_rng(0).normal(1.5, 0.5, (4, 5000))}}
    )
    idata = idata.chunk(draw=2000) if request.param == "on Dask" else idata
    return Reweighter(Quantities(Draws.read(idata, model)), PriorPower(model))


def test_derivative_with_respect_to_a_power(reweighter):
    sens = estimate_sensitivity(reweighter.quantities, reweighter.perturbation, Question(), {}, {})
    row = nef.summary(sens, round_to="none").loc["mu", "power"]
    assert abs(row["derivative"] + 6 / 16) < 3 * row["mcse"] < 0.03
    assert row["verdict"] == "sensitive"


def test_estimates_under_other_powers(reweighter):
    with pytest.warns(ReweightingWarning, match="No estimate at power=200"):
        result = estimate_settings(reweighter, [{"power": power} for power in (0.5, 2.0, 200.0)])
    estimate, mcse = (result[group]["mu"].values for group in ("estimate", "mcse"))
    assert (abs(estimate[:2] - [6 / 3.5, 6 / 5]) < 3 * mcse[:2]).all()
    assert np.isnan(estimate[2])


def test_tipping_point_of_a_power(reweighter):
    point = find_tipping_point(reweighter, "mu", 1.2, {})
    assert abs(point.value - 2) < 3 * point.mcse < 0.1
