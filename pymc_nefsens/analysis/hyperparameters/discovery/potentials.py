"""The weight of a Potential: a number that nobody typed, which multiplies it and is now 1."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_nefsens.analysis.hyperparameters.description import Hyperparameter
from pymc_nefsens.analysis.hyperparameters.discovery.expressions import REARRANGEMENTS
from pymc_nefsens.core.compat.pytensor import ops
from pymc_nefsens.core.graph.patterns import constant_value, op_type
from pymc_nefsens.core.graph.traversal import value_inputs
from pymc_nefsens.core.graph.variables import free_inputs


def potential_weights(model: pm.Model) -> list[Hyperparameter]:
    """Return a weight for each Potential that can differ between two draws."""
    return [
        Hyperparameter(name, pt.constant(1.0, dtype="float64"), pt.dscalar(), potential=p.name)
        for p in model.potentials
        if (name := f"{p.name}.weight") not in model.named_vars
        and free_inputs(model, [p])
        and not is_constraint(p)
    ]


def is_constraint(potential: Variable) -> bool:
    """Tell whether a Potential is written so that it can only be 0 or -inf."""
    op = op_type(potential)
    if op is ops.Log:
        return _is_indicator(potential.owner.inputs[0])
    if op in (ops.Add, ops.Sum, *REARRANGEMENTS):
        return all(map(is_constraint, value_inputs(potential.owner)))
    if op in (ops.Switch, ops.IfElse):
        return all(map(is_constraint, potential.owner.inputs[1:]))
    return constant_value(potential) in (0, -np.inf)


def _is_indicator(variable: Variable) -> bool:
    if op_type(variable) in (ops.Switch, ops.IfElse):
        return all(map(_is_indicator, variable.owner.inputs[1:]))
    if op_type(variable) in (ops.Mul, *REARRANGEMENTS):
        return all(map(_is_indicator, value_inputs(variable.owner)))
    return variable.dtype == "bool" or constant_value(variable) in (0, 1)


def weighted(potential: Variable, weight: Variable | float) -> Variable:
    """Multiply a Potential. What it rules out stays so at any weight."""
    is_excluded = pt.isinf(potential)
    return pt.where(is_excluded, potential, weight * pt.where(is_excluded, 0, potential))


def add_weight(model: pm.Model, name: str, weight: float) -> None:
    """Give a Potential a weight, in place, by a second one: PyMC cannot replace a variable."""
    pm.Potential(f"{name}.weight", weighted(model[name], weight - 1), model=model)
