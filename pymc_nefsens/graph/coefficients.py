"""Name the numbers in a prior's arithmetic, such as the 2.5 in `sigma=2.5 * noise`."""

from collections import defaultdict
from collections.abc import Collection, Container

from pytensor.graph import Constant, Variable

from pymc_nefsens.graph.literals import Use, converts, numbers_in, operands_of
from pymc_nefsens.graph.patterns import operation, unwrapped

# What the first and the last operand of an operation are called.
_ROLES = {
    "Mul": ("factor", "factor"),
    "TrueDiv": ("numerator", "divisor"),
    "Add": ("addend", "addend"),
    "Sub": ("minuend", "subtrahend"),
    "Pow": ("base", "exponent"),
}
# With other operations, as in a kernel or a probit link, the numbers may be a library's own.
_ARITHMETIC = (
    *_ROLES,
    *("Neg", "Abs", "Sqr", "Sqrt", "Reciprocal", "Exp", "Log", "Sigmoid", "Softplus", "Dot"),
    *("DimShuffle", "Cast", "Identity", "ViewOp", "Alloc", "Second", "SpecifyShape"),
    *("Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1"),
)
# A longer expression comes from a loop, in which one typed number has become many.
_MOST_OPERATIONS = 50


def coefficients(
    graph: Variable, random: Collection[Variable], taken: Container[Variable]
) -> dict[str, Variable]:
    """Return the single numbers in an expression of random variables, by their roles in it.

    Numbers that share a role are counted from the left: `factor_1`, `factor_2`.
    """
    parts = operands_of([graph], random)
    computed = [v for v in parts if v.owner and v not in random]
    if parts.isdisjoint(random) or any(operation(v) not in _ARITHMETIC for v in computed):
        return {}
    if len(computed) > _MOST_OPERATIONS:
        return {}
    uses = {use for use in numbers_in([graph], random) if not converts(*use)}
    by_role: dict[str, list[Variable]] = defaultdict(list)
    for number, role in _roles(graph, uses, random).items():
        is_single = isinstance(number, Constant) and number.ndim == 0
        # A whole exponent may have a negative base, which has no other powers.
        if is_single and number not in taken and (role != "exponent" or number.data % 1):
            by_role[role].append(number)
    return {
        f"{role}_{i}" if len(numbers) > 1 else role: number
        for role, numbers in by_role.items()
        for i, number in enumerate(numbers, 1)
    }


def _roles(
    graph: Variable, uses: Container[Use], random: Collection[Variable]
) -> dict[Variable, str]:
    """Return the role of each number that is used, from left to right."""
    roles, seen = {}, set(random)

    def visit(result: Variable) -> None:
        seen.add(result)
        for position, operand in enumerate(unwrapped(v, random) for v in result.owner.inputs):
            if (result, operand) in uses and operation(result) in _ROLES:
                roles[operand] = _ROLES[operation(result)][position > 0]
            elif operand.owner and operand not in seen:
                visit(operand)

    if uses:
        visit(graph)
    return roles
