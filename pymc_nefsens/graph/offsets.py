"""Recognise the standard normal offsets of a non-centred model."""

from collections import defaultdict

import numpy as np
import pymc as pm
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.traversal import toposort

from pymc_nefsens.graph.arguments import arguments, operation
from pymc_nefsens.graph.signatures import law
from pymc_nefsens.graph.smoothness import downstream, value_inputs

_PRODUCTS = ("Mul", "TrueDiv", "Dot")
_REARRANGEMENTS = (
    *("DimShuffle", "Reshape", "SpecifyShape", "JoinDims", "SplitDims", "Join", "CumOp", "Neg"),
    *("Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1", "Identity", "ViewOp", "Alloc"),
)
_POSITIVE = ("Exp", "Sqrt", "Softplus", "Sigmoid", "Abs", "Cholesky")
_POSITIVE_TRANSFORMS = ("log", "log_exp_m1", "logodds", "simplex", "interval", "cholesky")


def non_centred_offsets(model: pm.Model) -> set[str]:
    """Return the Normal(0, 1) variables whose only use is to be multiplied by a random scale."""
    named = set(model.named_vars.values())
    candidates = [rv for rv in model.free_RVs if _is_standard_normal(rv, named)]
    if not candidates:
        return set()
    outputs = [*model.basic_RVs, *model.potentials, *model.deterministics]
    uses: dict[Variable, list[Apply]] = defaultdict(list)
    for node in toposort(outputs):
        for variable in value_inputs(node):
            uses[variable].append(node)
    continuous = [rv for rv in model.free_RVs if rv.dtype.startswith("float")]
    random = downstream(continuous, outputs, ()) - set(model.observed_RVs)
    scales = _scales(model, outputs, random)

    def only_scaled(variable: Variable) -> bool:
        return (
            bool(uses[variable])
            and variable not in model.potentials
            and all(is_scaling(node, variable) for node in uses[variable])
        )

    def is_scaling(node: Apply, variable: Variable) -> bool:
        name = operation(node.outputs[0])
        others = [v for v in node.inputs if v is not variable and v in random]
        if name in _PRODUCTS and node.inputs.count(variable) == 1:
            if name == "TrueDiv" and node.inputs[0] is not variable:
                return False
            return all(v in scales for v in others) if others else only_scaled(node.outputs[0])
        return name in _REARRANGEMENTS and only_scaled(node.outputs[0])

    return {rv.name for rv in candidates if only_scaled(rv)}


def _is_standard_normal(rv: Variable, named: set[Variable]) -> bool:
    return law(rv.owner.op) == "Normal" and all(
        isinstance(argument.given, Constant) and np.all(argument.given.data == standard)
        for argument, standard in zip(arguments(rv.owner, named), (0, 1), strict=True)
    )


def _scales(model: pm.Model, outputs: list[Variable], random: set[Variable]) -> set[Variable]:
    """Return the random variables that are positive, and what is computed from such alone."""
    scales = {
        rv
        for rv in model.free_RVs
        if getattr(model.rvs_to_transforms[rv], "name", "").startswith(_POSITIVE_TRANSFORMS)
    }
    for node in toposort(outputs):
        inputs = [v for v in value_inputs(node) if v in random]
        if inputs and (operation(node.outputs[0]) in _POSITIVE or scales.issuperset(inputs)):
            scales.update(v for v in node.outputs if v not in model.rvs_to_values)
    return scales
