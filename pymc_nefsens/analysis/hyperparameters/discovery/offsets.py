"""Recognise the standard normal offsets of a non-centred model."""

from collections import defaultdict
from collections.abc import Callable, Container

import pymc as pm
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.traversal import toposort

from pymc_nefsens.analysis.hyperparameters.discovery.expressions import REARRANGEMENTS
from pymc_nefsens.core.compat.pymc.arguments import arguments
from pymc_nefsens.core.compat.pymc.signatures import distribution_name
from pymc_nefsens.core.compat.pytensor import ops
from pymc_nefsens.core.graph.patterns import constant_value, op_type, strip_broadcasting
from pymc_nefsens.core.graph.traversal import downstream, upstream, value_inputs

_PRODUCTS = (ops.Mul, ops.TrueDiv, ops.Dot)
_RESHAPES = (*REARRANGEMENTS, ops.JoinDims, ops.SplitDims, ops.AllocDiag)
_LINEAR = (*_RESHAPES, *ops.INDEXING, ops.CumOp, ops.Neg)
_POWERS = (ops.Sqrt, ops.Sqr, ops.Reciprocal, ops.Cholesky)
_POSITIVE_TRANSFORMS = ("log", "log_exp_m1", "interval", "cholesky-cov-packed", "cholesky-cov")
_LARGEST_JITTER = 1e-4


def non_centered_offsets(model: pm.Model) -> set[str]:
    """Return the Normal(0, 1) arrays that are only ever multiplied by a random scale.

    That scale must have no other use. Varying their prior would then repeat varying the scale's.
    """
    named = set(model.named_vars.values())
    candidates = [
        rv for rv in model.free_RVs if not all(rv.broadcastable) and is_standard_normal(rv, named)
    ]
    return {rv.name for rv in candidates if _Candidate(model, rv).is_offset()}


def scaled_offsets(model: pm.Model) -> dict[str, list[str]]:
    """Return the standardised arrays that are only ever multiplied by something random.

    Each comes with the Deterministics that hold all those products.
    """
    named, random = set(model.named_vars.values()), set(model.basic_RVs)
    found = {}
    for rv in model.free_RVs:
        is_candidate = not all(rv.broadcastable) and _is_standardized(rv, named)
        if is_candidate and (nodes := _Candidate(model, rv).products):
            products = {node.outputs[0] for node in nodes}
            holders = (d for d in model.deterministics if products <= upstream([d], random))
            found[rv.name] = [deterministic.name for deterministic in holders]
    return found


def _is_standardized(rv: Variable, named: Container[Variable]) -> bool:
    if distribution_name(rv.owner.op) not in ("Normal", "ZeroSumNormal", "StudentT", "ICAR"):
        return False
    given = {argument.name: argument.given for argument in arguments(rv.owner, named)}
    is_centered = "mu" not in given or constant_value(given["mu"]) == 0
    return is_centered and "sigma" in given and constant_value(given["sigma"]) == 1


def is_standard_normal(rv: Variable, named: Container[Variable]) -> bool:
    """Tell whether a random variable was typed as Normal(0, 1)."""
    return distribution_name(rv.owner.op) == "Normal" and all(
        constant_value(argument.given) == standard
        for argument, standard in zip(arguments(rv.owner, named), (0, 1), strict=True)
    )


class _Candidate:
    """Follows a possible offset and its scales forwards, to the products in which they meet.

    A search returns the nodes of those products, or none at all if it meets any other use.
    """

    def __init__(self, model: pm.Model, offset: Variable) -> None:
        self.model, self.offset = model, offset
        others = [rv for rv in model.basic_RVs if rv is not offset]
        reached = downstream([offset], model.deterministics, others)
        outputs = [*model.basic_RVs, *model.potentials, *reached.intersection(model.deterministics)]
        self.uses: dict[Variable, list[Apply]] = defaultdict(list)
        for node in toposort(outputs):
            for variable in value_inputs(node):
                self.uses[variable].append(node)
        self.random = downstream(model.free_RVs, outputs, ()) - set(model.observed_RVs)
        self.products = self._follow_offset(offset)

    def is_offset(self) -> bool:
        operands = [operand for node in self.products for operand in node.inputs]
        in_products = upstream(operands, self.model.basic_RVs)
        scaled: set[Apply] = set()
        for rv in self.model.free_RVs:
            if rv in in_products and rv is not self.offset and rv.dtype.startswith("float"):
                transform = getattr(self.model.rvs_to_transforms[rv], "name", None)
                scaled |= self._follow_scale(rv, is_positive=transform in _POSITIVE_TRANSFORMS)
        return bool(scaled) and scaled == self.products

    def _follow_offset(self, variable: Variable) -> set[Apply]:
        """Return the products in which the offset first meets a random operand."""

        def follow(node: Apply) -> set[Apply]:
            op = op_type(node.outputs[0])
            if op in _PRODUCTS and len(node.inputs) > 1:
                is_divisor = op is ops.TrueDiv and node.inputs[0] is not variable
                if is_divisor or node.inputs.count(variable) > 1:
                    return set()
                if self._meets_random(node, variable):
                    return {node}
            elif op not in _LINEAR or getattr(node.op, "mode", None) == "mul":
                return set()
            return self._follow_offset(node.outputs[0])

        return self._follow_uses(variable, follow)

    def _follow_scale(self, variable: Variable, is_positive: bool) -> set[Apply]:
        """Return the offset's products that a variable is a scale of, or the logarithm of one."""

        def follow(node: Apply) -> set[Apply]:
            result, op = node.outputs[0], op_type(node.outputs[0])
            if node in self.products:
                # The only scale that divides is the root of a precision.
                divides = op is ops.TrueDiv and node.inputs[1] is variable
                is_root = op_type(strip_broadcasting(variable)) in (ops.Sqrt, ops.Pow)
                return {node} if is_positive and (is_root or not divides) else set()
            if op in (ops.Exp, ops.Abs) and not is_positive:
                return self._follow_scale(result, is_positive=True)
            if is_positive:
                is_scale = op in _PRODUCTS + _POWERS or self._keeps_scale(node, variable)
            else:
                # The logarithm of a scale may be halved, say, but not multiplied by a covariate.
                others = [v for v in node.inputs if v is not variable]
                is_scale = op in _PRODUCTS and all(map(self._is_fixed_number, others))
            return self._follow_scale(result, is_positive) if is_scale or op in _LINEAR else set()

        return self._follow_uses(variable, follow)

    def _follow_uses(self, variable: Variable, follow: Callable[[Apply], set[Apply]]) -> set[Apply]:
        """Join the products that the uses of a variable lead to, if each of them leads to one."""
        results = [] if variable in self.model.potentials else [*map(follow, self.uses[variable])]
        return set().union(*results) if all(results) else set()

    def _keeps_scale(self, node: Apply, variable: Variable) -> bool:
        """Tell whether this takes a fixed power, fills a matrix of zeros or adds jitter."""
        op, others = op_type(node.outputs[0]), [v for v in node.inputs if v is not variable]
        if not others or self._meets_random(node, variable):
            return False
        if op is ops.Pow:
            return node.inputs[0] is variable and self._is_fixed_number(others[0])
        if op in ops.ASSIGNMENTS:
            return constant_value(others[0]) == 0
        return op is ops.Add and any(
            isinstance(v, Constant) and v.data.size == 1 and 0 < v.data.item() <= _LARGEST_JITTER
            for v in upstream(others, ())
        )

    def _meets_random(self, node: Apply, variable: Variable) -> bool:
        return any(v is not variable and v in self.random for v in node.inputs)

    def _is_fixed_number(self, variable: Variable) -> bool:
        return variable not in self.random and all(variable.broadcastable)
