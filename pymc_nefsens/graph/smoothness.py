"""Follow values through a graph, to see what depends on a number and whether it does smoothly."""

from collections.abc import Collection, Iterable

from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.traversal import toposort, walk

from pymc_nefsens.graph.patterns import operation

_FIRST_INPUT_ONLY = ("Alloc", "Reshape", "SpecifyShape", "CheckParameterValue", "Assert")
_COMPARISONS = ("LT", "LE", "GT", "GE")
_ROUNDINGS = ("Floor", "Ceil", "Trunc", "RoundHalfToEven", "RoundHalfAwayFromZero", "IntDiv", "Mod")
_CHOICES = ("Argmax", "ArgSortOp", "SearchsortedOp")
_SIGN_PRESERVING = ("Mul", "TrueDiv", "Neg", "Reciprocal", "Abs", "DimShuffle", "Second", "Alloc")


def value_inputs(node: Apply) -> list[Variable]:
    """Return the inputs whose values matter, leaving out those that only lend a shape."""
    name = operation(node.outputs[0])
    if name in ("Shape", "Shape_i"):
        return []
    if name == "Second":
        return node.inputs[1:]
    return node.inputs[:1] if name in _FIRST_INPUT_ONLY else node.inputs


def upstream(outputs: Iterable[Variable], stop: Collection[Variable]) -> set[Variable]:
    """Return the variables whose values reach the outputs, without looking behind `stop`."""
    return set(walk(outputs, lambda v: value_inputs(v.owner) if v.owner and v not in stop else []))


def downstream(
    roots: Iterable[Variable], outputs: Iterable[Variable], stop: Collection[Variable]
) -> set[Variable]:
    """Return the roots and whatever their values reach on the way to the outputs."""
    reached = set(roots)
    for node in toposort(list(outputs), blockers=stop):
        if not reached.isdisjoint(value_inputs(node)):
            reached.update(node.outputs)
    return reached


def has_moving_edge(
    outputs: Collection[Variable], number: Variable, random: Collection[Variable]
) -> bool:
    """Tell whether the outputs may jump at values of `random` that depend on `number`."""
    both = downstream([number], outputs, random) & downstream(random, outputs, random)

    def zero_moves(variable: Variable, through: tuple[str, ...] = _SIGN_PRESERVING) -> bool:
        """Tell whether its sign changes at a place that moves. That of x / scale does not."""
        if variable in both and operation(variable) in through:
            return any(zero_moves(factor, through) for factor in value_inputs(variable.owner))
        return variable in both

    for variable in upstream(outputs, random) & both:
        name, inputs = operation(variable), variable.owner.inputs
        if name in _COMPARISONS:
            sides = [side for side in inputs if not _is_zero(side)]
            jumps = len(sides) == 2 or zero_moves(sides[0])
        elif name in ("Sign", "IsNan"):
            jumps = zero_moves(inputs[0], _SIGN_PRESERVING + ("Log",) * (name == "IsNan"))
        elif name == "Cast":
            jumps = inputs[0].dtype.startswith("float") and not variable.dtype.startswith("float")
        else:
            jumps = name in _ROUNDINGS + _CHOICES
        if jumps:
            return True
    return False


def _is_zero(variable: Variable) -> bool:
    while operation(variable) == "DimShuffle":
        variable = variable.owner.inputs[0]
    return isinstance(variable, Constant) and not variable.data.any()
