"""Find the scale that stands for a factor outside any prior, as z.sigma does in `mu + 2.5 * z`."""

from collections import defaultdict
from functools import cached_property

import pymc as pm
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import toposort

from pymc_nefsens.analysis.hyperparameters.description import ModelDescription
from pymc_nefsens.core.compat.pymc.signatures import distribution_name
from pymc_nefsens.core.compat.pytensor import ops
from pymc_nefsens.core.graph.patterns import constant_value, op_type
from pymc_nefsens.core.graph.traversal import value_inputs

_PRODUCTS = (ops.Mul, ops.TrueDiv, ops.Sqrt, ops.DimShuffle, ops.Identity, ops.ViewOp)
# The argument that scales a distribution, and the one that must be 0 for it to do so.
_SCALES = {
    **dict.fromkeys(["Normal", "StudentT"], ("sigma", "mu")),
    **dict.fromkeys(["HalfNormal", "HalfStudentT", "ZeroSumNormal"], ("sigma", None)),
    **dict.fromkeys(["HalfCauchy", "Gamma", "InvGamma"], ("beta", None)),
    "Cauchy": ("beta", "alpha"),
    "Laplace": ("b", "mu"),
    "Exponential": ("lam", None),
}


class Rescalings:
    """Looks through products for a free variable that has no other use."""

    def __init__(self, model: pm.Model, description: ModelDescription) -> None:
        self.model, self.description = model, description

    def scale_for(self, result: Variable) -> str | None:
        """Return a hyperparameter that has the same effect as a number in this operation."""
        if op_type(result) not in (ops.Mul, ops.TrueDiv):
            return None
        while self._has_one_use(result) and op_type(self._next(result)) in _PRODUCTS:
            result = self._next(result)
        return self._scale_within(result)

    def _scale_within(self, product: Variable) -> str | None:
        for operand in filter(self._has_one_use, product.owner.inputs):
            if operand in self.model.basic_RVs:
                name = self._scale_of(operand)
            else:
                name = self._scale_within(operand) if op_type(operand) in _PRODUCTS else None
            if name:
                return name
        return None

    def _scale_of(self, rv: Variable) -> str | None:
        scale, location = _SCALES.get(distribution_name(rv.owner.op), (None, None))
        given = {a.name: a.given for a in self.description.arguments.get(rv.name, [])}
        found = self.description.hyperparameters.get(f"{rv.name}.{scale}")
        if not found or found.not_by_default or (location and constant_value(given[location]) != 0):
            return None
        return found.name

    @cached_property
    def _uses(self) -> dict[Variable, list[Apply]]:
        uses = defaultdict(list)
        for node in toposort([*self.model.basic_RVs, *self.model.potentials]):
            for variable in value_inputs(node):
                uses[variable].append(node)
        return uses

    def _has_one_use(self, variable: Variable) -> bool:
        return len(self._uses[variable]) == 1 and variable not in self.model.potentials

    def _next(self, variable: Variable) -> Variable:
        return self._uses[variable][0].outputs[0]
