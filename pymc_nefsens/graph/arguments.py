"""The arguments of a distribution as the user typed them: a rate, say, where PyMC keeps a scale."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, replace

import pytensor.tensor as pt
from pytensor.graph import Apply, Variable

from pymc_nefsens.graph.signatures import Kind, is_distribution, kind_of, law, parameters

type Conversion = Callable[[Variable, list[Variable]], Variable]

# These hold whole priors, whose parameters mean what they would mean on their own.
_INDEPENDENT_PARTS = ("RandomWalk", "LKJCholeskyCov", "AutoRegressive", "EulerMaruyama")
_RATES = {"Gamma": "beta", "Exponential": "lam"}
_MATRIX_NAMES = {"rowchol": "rowcov", "colchol": "colcov", "scale_chol": "V"}


@dataclass(frozen=True, eq=False)
class Argument:
    """One argument of a distribution, or of a distribution inside it."""

    node: Apply
    position: int
    name: str
    #: What the user passed, without the broadcasting that PyMC added.
    given: Variable
    core_ndim: int
    kind: Kind
    #: Computes the node's input from the argument and the inputs before it.
    convert: Conversion = lambda value, inputs: value
    #: The input is this power of the argument. None if it is some other function of it.
    exponent: float | None = 1.0
    #: False inside a mixture or a truncation, where the node's own density is not the prior.
    stands_alone: bool = True


def arguments(node: Apply, named: Container[Variable]) -> Iterator[Argument]:
    """Yield the arguments of a distribution. The model's `named` variables are never opened."""
    own = parameters(node.op, node.inputs)
    inner = [i for i in own if is_distribution(node.inputs[i]) and node.inputs[i] not in named]
    components = [i for i in inner if law(node.inputs[i].owner.op) != "DiracDelta"]
    for position, (name, core_ndim) in own.items():
        value = node.inputs[position]
        if position not in inner:
            given = _unwrapped(value, named)
            plain = Argument(node, position, name, given, core_ndim, kind_of(node.op, name))
            yield _as_typed(plain, named)
            continue
        if kind_of(node.op, name) is Kind.STRUCTURE:
            continue
        # GaussianRandomWalk, NormalMixture and their like take the inner arguments as their own.
        is_implicit = name in ("dist", "innovation_dist") or (
            name.startswith("comp_dists") and len(components) == 1
        )
        for argument in arguments(value.owner, named):
            yield replace(
                argument,
                name=argument.name if is_implicit else f"{name}.{argument.name}",
                stands_alone=argument.stands_alone and law(node.op) in _INDEPENDENT_PARTS,
            )


def operation(variable: Variable) -> str:
    """Return the name of the operation that made a variable, such as "Mul" or "Cholesky"."""
    op = getattr(variable.owner, "op", None)
    return type(getattr(op, "scalar_op", None) or getattr(op, "core_op", op)).__name__


def _as_typed(argument: Argument, named: Container[Variable]) -> Argument:
    """Undo the conversion that PyMC made of an alternative parameter, where there is one."""
    op, name = argument.node.op, argument.name
    family = law(getattr(op, "base_rv_op", op))

    def operands(variable: Variable, made_by: str) -> list[Variable]:
        if variable.owner is None or variable in named or operation(variable) != made_by:
            return []
        return [_unwrapped(operand, named) for operand in variable.owner.inputs]

    def typed(name: str, given: Variable, convert: Callable, **changes: object) -> Argument:
        settings: dict = {"kind": Kind.REAL, "exponent": None} | changes
        return replace(
            argument, name=name, given=given, convert=lambda x, _: convert(x), **settings
        )

    if family == "Custom":
        return argument
    match name, operation(argument.given), operands(argument.given, operation(argument.given)):
        case "scale", "Reciprocal", [rate] if family in _RATES:
            return typed(_RATES[family], rate, pt.reciprocal, exponent=-1.0)
        case "sigma", "Mul", [power, sign] if operands(power, "Pow") and operands(sign, "Sign"):
            [precision] = operands(sign, "Sign")
            if operands(operands(power, "Pow")[0], "Abs") == [precision]:
                alias = "lam" if "StudentT" in family else "tau"
                return typed(alias, precision, lambda tau: tau**-0.5, exponent=-0.5)
        case "p", "Sigmoid", [odds] if family == "NegBinomial":
            logs = [operands(side, "Log") for side in operands(odds, "Sub")]
            if logs and all(logs):
                mean = typed("mu", logs[1][0], pt.reciprocal)
                return replace(mean, convert=lambda mu, inputs: inputs[-1] / (inputs[-1] + mu))
        case "p", "Sigmoid", [odds]:
            return typed("logit_p", odds, pt.sigmoid)
        case "p", "Softmax", [odds]:
            return typed("logit_p", odds, lambda x: pt.special.softmax(x, axis=-1))
        case "w", "MakeVector", [rest, psi] if operands(rest, "Sub")[1:] == [psi]:
            return typed("psi", psi, _two_weights, kind=Kind.PROBABILITY, core_ndim=0)
        case _, "MatrixInverse", [tau] if argument.kind is Kind.SYMMETRIC:
            return typed("tau", tau, pt.linalg.inv, kind=Kind.SYMMETRIC)
        case _, "Dot", [chol, other] if argument.kind is Kind.SYMMETRIC:
            if operands(other, "DimShuffle") == [chol]:
                return typed("chol", chol, lambda x: x @ x.mT, kind=Kind.TRIANGULAR)
        case _, "Cholesky", [cov] if name in _MATRIX_NAMES:
            return typed(_MATRIX_NAMES[name], cov, pt.linalg.cholesky, kind=Kind.SYMMETRIC)
    if (family, name) == ("NegBinomial", "n"):
        odds = _unwrapped(argument.node.inputs[argument.position + 1], named)
        by_mean = any(operands(side, "Sub") for side in operands(odds, "Sigmoid"))
        return replace(argument, name="alpha" if by_mean else "n")
    if argument.kind is Kind.SIMPLEX:
        return typed(
            name, argument.given, lambda p: p / p.sum(-1, keepdims=True), kind=Kind.SIMPLEX
        )
    return argument


def _two_weights(psi: Variable) -> Variable:
    return pt.stack([1 - psi, psi], axis=-1)


def _unwrapped(variable: Variable, named: Container[Variable]) -> Variable:
    """Strip casts and broadcasting, and any indexing of what is a single number."""
    if variable in named or variable.owner is None:
        return variable
    op, inputs = variable.owner.op, variable.owner.inputs
    match operation(variable):
        case "Cast" if variable.dtype.startswith("float"):
            return _unwrapped(inputs[0], named)
        case "SpecifyShape" | "Alloc":
            return _unwrapped(inputs[0], named)
        case "Second":
            return _unwrapped(inputs[1], named)
        case "DimShuffle" if op.is_left_expand_dims:
            return _unwrapped(inputs[0], named)
        case "DimShuffle" | "Subtensor" | "AdvancedSubtensor" | "AdvancedSubtensor1":
            inner = _unwrapped(inputs[0], named)
            return inner if inner.ndim == 0 else variable
    return variable
