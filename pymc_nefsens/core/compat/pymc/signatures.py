"""The names and kinds of a distribution's inputs, which PyMC does not keep in its graphs."""

import inspect
from collections.abc import Callable
from typing import Any

from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.distribution import SymbolicRandomVariable, _change_dist_size
from pymc.logprob.abstract import _logprob
from pytensor.graph import Apply, Op, Variable
from pytensor.scalar import Clip
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from pymc_nefsens.core.graph.distribution import DescribedRV, Kind

# The parameters of distributions whose `logp` has other names than the constructor, or none.
# A name that ends in "*" stands for all the inputs that remain.
_NAMES = {
    "AutoRegressive": "rho sigma init_dist steps",
    "Censored": "dist lower upper",
    "DiracDelta": "c",
    "EulerMaruyama": "init_dist steps sde_pars*",
    "Exponential": "scale",
    "Hurdle": "w comp_dists*",
    "KroneckerNormal": "mu sigma covs*",
    "MatrixNormal": "mu rowchol colchol",
    "Mixture": "w comp_dists*",
    "PartialObserved": "dist mask",
    "RandomWalk": "init_dist innovation_dist steps",
    "Wishart": "nu scale_chol",
}
# A key is a parameter of any distribution or, taking precedence, "Distribution.parameter".
_KINDS = {
    Kind.STRUCTURE: "n K steps support_shape good bad W W_is_valid zero_sum_stdev mask "
    "x_points pdf_points cdf_points HalfNormal.loc DiracDelta.c "
    "GARCH11.init_dist Wishart.nu",
    Kind.LOWER: "lower Pareto.m Wald.alpha",
    Kind.UPPER: "upper",
    Kind.ATOM: "Censored.lower Censored.upper",
    Kind.PROBABILITY: "p",
    Kind.SIMPLEX: "w Categorical.p Multinomial.p",
    Kind.SYMMETRIC: "cov covs MvStudentT.scale",
    Kind.TRIANGULAR: "rowchol colchol scale_chol",
    Kind.REAL: "NegBinomial.n",
}
_CLASS_NAMES = {
    "InvGamma": "InverseGamma",
    "NegBinomial": "NegativeBinomial",
    "WeibullBeta": "Weibull",
}
_KIND_OF = {name: kind for kind, names in _KINDS.items() for name in names.split()}


def is_distribution(variable: Variable) -> bool:
    """Tell whether a variable is the output of a random operation."""
    op = getattr(variable.owner, "op", None)
    return isinstance(op, RandomVariable | SymbolicRandomVariable)


def censored_with_dims(node: Apply) -> list[Variable | None]:
    """Return the distribution and the limits of a `pymc.dims.Censored`, or else nothing."""
    from pymc.dims.distributions import censored  # Slow to import, and loaded only if it is used.

    if isinstance(node.op, getattr(censored, "DimCensoredRV", ())):
        return node.inputs[:3]
    if not isinstance(getattr(node.op, "scalar_op", None), Clip):
        return []
    # Before PyMC 6.5 it is a bare clip, in which the distribution may stand for an absent limit.
    inner, *limits = node.inputs
    return [inner, *(None if limit is inner else limit for limit in limits)]


def distribution_name(op: Op) -> str:
    """Return a short name for a distribution's type, such as "Gamma"."""
    if isinstance(op, DescribedRV):
        return op.name
    library = type(op).__module__.partition(".")[0]
    if isinstance(op, CustomDistRV | CustomSymbolicDistRV) or library not in ("pymc", "pytensor"):
        return "Custom"
    return type(op).__name__.strip("_").removesuffix("RV")


def class_name(op: Op) -> str:
    """Return the name under which users know a distribution, such as "InverseGamma"."""
    name = distribution_name(op)
    if name == "Truncated":
        return name + class_name(op.base_rv_op)
    return _CLASS_NAMES.get(name, name)


def parameters(op: Op, inputs: list[Variable]) -> dict[int, tuple[str, int]]:
    """Map the position of each parameter among the inputs to its name and core dimensions."""
    if distribution_name(op) == "Truncated":
        limits = {len(inputs) - 2: ("lower", 0), len(inputs) - 1: ("upper", 0)}
        return parameters(op.base_rv_op, inputs[:-2]) | limits
    if isinstance(op, RandomVariable):
        positions = list(range(2, len(inputs)))
    elif op.extended_signature is not None:
        positions = list(op.get_input_output_type_idxs(op.extended_signature)[0][2])
    else:
        positions = [i for i, v in enumerate(inputs) if not isinstance(v.type, RandomType)]
    names = _NAMES.get(distribution_name(op), "").split() or _names_in_signature(op, positions)
    if names and names[-1].endswith("*"):
        stem = names.pop()[:-1]
        names += [f"{stem}[{i}]" for i in range(len(positions) - len(names))]
    names += [f"params[{i}]" for i in range(len(names), len(positions))]
    ndims = op.ndims_params or [0] * len(positions)
    return dict(zip(positions, zip(names, ndims, strict=False), strict=False))


def kind_of(op: Op, name: str) -> Kind:
    """Return the kind of a parameter that `parameters` has named."""
    if distribution_name(op) == "Truncated" and name not in ("lower", "upper"):
        return kind_of(op.base_rv_op, name)
    if distribution_name(op) == "Custom":
        return Kind.REAL
    if isinstance(op, DescribedRV):
        return op.argument_kinds()[name]
    stem = name.partition("[")[0]
    return _KIND_OF.get(f"{distribution_name(op)}.{stem}", _KIND_OF.get(stem, Kind.REAL))


def _names_in_signature(op: Op, positions: list[int]) -> list[str]:
    """Read the names from the function that the author of the distribution wrote."""
    if isinstance(op, DescribedRV):
        return list(op.argument_kinds())
    registered = _logprob.dispatch(type(op))
    # PyMC registers a wrapper, whose closure holds the author's function.
    closure = _closure(registered)
    if logp := closure.get("class_logp") or closure.get("logp"):
        return _positional_names(logp)[1:]
    if isinstance(op, CustomSymbolicDistRV):
        return _positional_names(_closure(_change_dist_size.dispatch(type(op)))["dist"])[:-1]
    names = _positional_names(registered)[2:]
    return [names[i] for i in positions if i < len(names)]


def _closure(function: Callable) -> dict[str, Any]:
    return dict(inspect.getclosurevars(function).nonlocals) if inspect.isfunction(function) else {}


def _positional_names(function: Callable) -> list[str]:
    declared = inspect.signature(function).parameters.values()
    return [p.name for p in declared if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
