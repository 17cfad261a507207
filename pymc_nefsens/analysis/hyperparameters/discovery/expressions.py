"""Find the numbers in an expression, and name those like the 2.5 in `sigma=2.5 * noise`."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import walk

from pymc_nefsens.core.compat.pymc.arguments import arguments
from pymc_nefsens.core.compat.pymc.signatures import is_distribution
from pymc_nefsens.core.compat.pytensor import ops
from pymc_nefsens.core.graph.patterns import known_value, op_type, strip_broadcasting
from pymc_nefsens.core.graph.traversal import downstream, upstream, value_inputs

#: The result of an operation, and a number that is one of its operands.
type Occurrence = tuple[Variable, Variable]

_IDENTITIES = (ops.Identity, ops.ViewOp, ops.Cast, ops.SpecifyShape, ops.SpecifyAssumptions)
_BROADCASTS = (*_IDENTITIES, ops.DimShuffle, ops.Alloc, ops.Second)
#: Ops whose result holds every element of their inputs, unchanged.
REARRANGEMENTS = (*_BROADCASTS, ops.Reshape, ops.Join, ops.MakeVector)
# Ops whose first input is an operand even if it holds whole numbers.
_OF_ONE_ARRAY = (ops.DimShuffle, ops.Alloc, ops.Reshape, ops.CumOp, *ops.INDEXING, *ops.ASSIGNMENTS)

# What the operands of an operation are called. The last name serves for any further ones.
_ROLES = {
    ops.Mul: ("factor", "factor"),
    ops.TrueDiv: ("numerator", "divisor"),
    ops.Add: ("addend", "addend"),
    ops.Sub: ("minuend", "subtrahend"),
    ops.Pow: ("base", "exponent"),
    ops.Sqrt: ("radicand",),
    ops.Switch: ("condition", "if_true", "if_false"),
}
_LINKS = (ops.Exp, ops.Log, ops.Sigmoid, ops.Softplus)
_ALGEBRA = (*_ROLES, ops.Neg, ops.Abs, ops.Sqr, ops.Reciprocal, ops.Dot, ops.EQ)
# With other operations, as in a kernel or a probit link, the numbers may be a library's own.
_ARITHMETIC = (*_ALGEBRA, *_LINKS, *_BROADCASTS, *ops.INDEXING)
# A longer expression comes from a loop, in which one typed number has become many.
_MOST_OPERATIONS = 50
# The powers that convert between a variance, a precision and a standard deviation.
_CONVERTING_POWERS = (-2, -1, -0.5, 0.5, 2)


def operands_of(graphs: Iterable[Variable], stop: Collection[Variable]) -> set[Variable]:
    """Return what the graphs are computed from, up to `stop`, without indices and shapes."""
    return set(walk(graphs, lambda variable: _operands(variable, stop)))


def _operands(variable: Variable, stop: Collection[Variable]) -> list[Variable]:
    node, op = variable.owner, op_type(variable)
    if node is None or variable in stop or op in (ops.EQ, ops.NEQ):
        return []
    if is_distribution(variable):
        return [argument.given for argument in arguments(node, stop) if argument.is_choice]
    inputs = [v for v in value_inputs(node) if isinstance(v.type, pt.TensorType)]
    if isinstance(node.op, ops.Elemwise) or op in (ops.Dot, ops.Join, ops.MakeVector):
        return inputs
    if isinstance(node.op, ops.Scan) or type(node.op) is ops.OpFromGraph:
        inputs += ops.inner_graph(node.op).outputs
    # In any other operation, inputs made only of whole numbers are indices or shapes.
    return [
        operand
        for position, operand in enumerate(inputs)
        if (position == 0 and op in _OF_ONE_ARRAY) or any(map(_is_real, upstream([operand], stop)))
    ]


def _is_real(variable: Variable) -> bool:
    return str(getattr(variable.type, "dtype", "")).startswith("float")


def numbers_in(graphs: Iterable[Variable], stop: Collection[Variable]) -> Iterator[Occurrence]:
    """Yield the numbers that the graphs are computed with, if they can be choices."""
    for result in operands_of(graphs, stop):
        if strip_broadcasting(result, stop) is not result:
            continue
        for position, operand in enumerate(_operands(result, stop)):
            number = strip_broadcasting(operand, stop)
            value = None if number in stop else known_value(number)
            if value is None:
                continue
            if is_distribution(result) or not isinstance(number, Constant):
                yield result, number
                continue
            # Masks, identity matrices, the 1 in `1 - p` and the 0 in `x > 0` are not choices.
            trivial = [0, 1]
            if isinstance(result.owner.op, ops.Elemwise) and all(operand.broadcastable):
                is_complement = op_type(result) is ops.Sub and position == 0
                trivial = [] if op_type(result) is ops.Mul else [0, int(is_complement)]
            if (np.isfinite(value) & ~np.isin(value, trivial)).any():
                yield result, number


def is_conversion(result: Variable, number: Variable) -> bool:
    """Tell whether a number only changes the scale, as in `1 / x`, `1 + exp(x)` or `x ** 2`."""
    if not isinstance(number, Constant) or number.data.size != 1:
        return False
    if op_type(result) is ops.Pow and strip_broadcasting(result.owner.inputs[1]) is number:
        return number.data.item() in _CONVERTING_POWERS
    is_logistic = op_type(result) is ops.Add and ops.Exp in map(op_type, result.owner.inputs)
    return (is_logistic or op_type(result) is ops.TrueDiv) and number.data.item() == 1


def coefficients(
    graph: Variable, random: Collection[Variable], taken: Container[Variable], is_sd: bool
) -> dict[str, Variable]:
    """Return the scalars in an expression of random variables by their roles, except `taken` ones.

    Numbers that share a role are counted from the left: `factor_1`, `factor_2`. An array is more
    likely a covariate, so it counts only if it is all that multiplies or divides an sd.
    """
    operands = operands_of([graph], random)
    results = {v for v in operands if v.owner and v not in random}
    if not _is_arithmetic(results):
        # The parts that are not random, such as an identity matrix, may hold any operations.
        results &= downstream(random, [graph], random)
    if operands.isdisjoint(random) or not _is_arithmetic(results):
        return {}
    roles = _roles(graph, random, results)
    by_role: dict[str, list[Variable]] = defaultdict(list)
    for number, role in roles.items():
        if not isinstance(number, Constant) or number in taken:
            continue
        is_scaling = is_sd and len(roles) == 1 and role in ("factor", "divisor")
        # A whole exponent may have a negative base, which has no other powers.
        is_scalar_choice = not number.ndim and (role != "exponent" or number.data % 1)
        if is_scalar_choice or is_scaling:
            by_role[role].append(number)
    return {
        f"{role}_{i}" if len(numbers) > 1 else role: number
        for role, numbers in by_role.items()
        for i, number in enumerate(numbers, 1)
    }


def _is_arithmetic(results: Collection[Variable]) -> bool:
    return len(results) <= _MOST_OPERATIONS and all(op_type(v) in _ARITHMETIC for v in results)


def _roles(
    graph: Variable, random: Collection[Variable], results: Container[Variable]
) -> dict[Variable, str]:
    """Return the role of each number that some `results` take, from left to right."""
    found = numbers_in([graph], random)
    occurrences = {pair for pair in found if pair[0] in results and not is_conversion(*pair)}
    roles, seen = {}, set(random)

    def visit(result: Variable) -> None:
        seen.add(result)
        for position, operand in enumerate(result.owner.inputs):
            operand = strip_broadcasting(operand, random)
            if (result, operand) in occurrences and op_type(result) in _ROLES:
                names = _ROLES[op_type(result)]
                roles[operand] = names[min(position, len(names) - 1)]
            elif operand.owner and operand not in seen:
                visit(operand)

    if occurrences:
        visit(graph)
    return roles
