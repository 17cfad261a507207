import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_nefsens as nef
from pymc_nefsens.analysis.hyperparameters.selection import select_to_report, select_to_set
from tests.analysis.exact_posteriors import SIZE, assert_derivative, posterior


def test_a_weight_has_its_exact_effect():
    """With the weight w, the posterior mean is 2w / (1 + w)."""
    with pm.Model():
        pm.Potential("pull", -((pm.Normal("x") - 2) ** 2) / 2)
        idata = posterior(x=np.random.default_rng(0).normal(1, 0.5**0.5, SIZE))
        assert "pull.weight" not in nef.hyperparameters().index
        sens = nef.sensitivity(idata, hyperparameters="pull.weight")
        moved = nef.reweight(idata, {"pull.weight": [3.0]})
        with pytest.raises(ValueError, match="weight of a Potential cannot be negative"):
            nef.reweight(idata, {"pull.weight": [-1.0]})
    assert_derivative(sens, "x", "pull.weight", 0.5, 0.02)
    assert abs(moved["estimate"]["x"].item() - 1.5) < 4 * moved["mcse"]["x"].item()


@pytest.mark.parametrize("weight", [0.0, 0.5, 3.0])
def test_what_a_potential_rules_out_stays_so_at_any_weight(weight):
    with pm.Model() as model:
        x = pm.Flat("x")
        pm.Potential("p", pt.switch(x > 0, -pm.Data("rate", 1.0) * x, -np.inf))
    setting = {"p.weight": weight, "rate": 2.0}
    perturbation, exact = select_to_set(model, list(setting)), [-np.inf, -6 * weight]
    assert perturbation.log_factors({"x": np.array([-1.0, 3.0])}, setting)["p"].tolist() == exact
    logp = perturbation.changed_model(setting).compile_logp(mode="FAST_COMPILE")
    assert [logp({"x": x}) for x in (-1.0, 3.0)] == exact
    assert len(model.potentials) == 1


@pytest.mark.parametrize(
    ("graph", "has_weight"),
    [
        (lambda x: pt.switch(x > 0, 0, -np.inf), False),
        (lambda x: pt.switch(x > 0, 0, -np.inf).sum() + pt.switch(x[0] > 5, -np.inf, 0), False),
        (lambda x: pt.log(pt.switch(x > 0, 1, 0)), False),
        (lambda x: pt.log(x[0] > x[1]), False),
        (lambda x: pt.switch(x > 0, 0, -5), True),
        (lambda x: pt.log(pt.switch(x > 0, 1, 0.5)), True),
        (lambda x: pt.switch(x > 0, 0, -np.inf) - x, True),
    ],
)
def test_a_hard_constraint_has_no_weight(graph, has_weight):
    with pm.Model() as model:
        pm.Potential("p", graph(pm.Normal("x", shape=2)))
    perturbation, left_out = select_to_report(model, None)
    assert ("p.weight" in perturbation.names) == has_weight
    assert ("hard constraint" in left_out.get("p", "")) != has_weight


def test_a_report_takes_what_can_be_set_without_a_derivative():
    with pm.Model() as model:
        scale = pm.Data("scale", 2.0)
        pm.Potential("p", -abs(pm.Normal("a", pm.Flat("m"), scale) - pm.HalfNormal("b", scale)))
        pm.Potential("fixed", pt.constant(3.0))
        pm.DiscreteUniform("k", 1, 9)
        pm.Binomial("hits", pm.Data("trials", 4.0), 1.0)
        pm.Data("unused", 1.0)
    perturbation, left_out = select_to_report(model, None)
    variables = {name: perturbation.variable(name) for name in perturbation.names}
    assert variables == {"scale": None, "k.lower": "k", "k.upper": "k", "p.weight": None}
    assert list(filter(perturbation.is_potential_weight, variables)) == ["p.weight"]
    assert set(left_out) == {"trials", "hits.p", "unused"}
    assert select_to_report(model, "k.upper")[0].present == {"k.upper": 9}
