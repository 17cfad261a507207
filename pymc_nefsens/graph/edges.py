"""Find the numbers that move the end of a density's support, or a jump within it.

The covariance with the score misses the probability that crosses such an edge.
"""

from dataclasses import dataclass, field

import pymc as pm
from pytensor.graph import Variable

from pymc_nefsens.graph.arguments import Argument
from pymc_nefsens.graph.rebuilding import Rebuilder
from pymc_nefsens.graph.signatures import BOUNDS, Kind, law
from pymc_nefsens.graph.smoothness import has_moving_edge, upstream
from pymc_nefsens.graph.sources import Source


@dataclass
class Edges:
    """The edges of one term that move."""

    #: Each bound that is an argument, with placeholders.
    bounds: list[tuple[Kind, Variable]] = field(default_factory=list)
    #: The sources that may move an edge in a direction that the graph does not tell.
    unknown: set[str] = field(default_factory=set)
    #: Why each source that moves an edge has no derivative.
    refusals: dict[str, str] = field(default_factory=dict)


def find_edges(
    model: pm.Model,
    variable: Variable,
    logp: Variable,
    arguments: list[Argument],
    sources: list[Source],
    rebuilder: Rebuilder,
) -> Edges:
    """Inspect a term that `rebuilder` has just copied.

    PyMC's own densities have edges only at their named bounds. Their other branches join smoothly,
    so only what the user wrote is searched for comparisons.
    """
    name, free = variable.name, set(model.free_RVs)
    is_custom = variable in model.potentials or any(
        law(getattr(op, "base_rv_op", op)) in ("Custom", "EulerMaruyama")
        for op in [variable.owner.op, *(argument.node.op for argument in arguments)]
    )
    written = [logp] if is_custom else [rebuilder.expression(a.given) for a in arguments]
    in_transform = set()
    if is_custom and variable in free:
        in_transform = upstream(interval(model, variable, rebuilder.inputs[variable.owner]), free)

    edges = Edges()
    for source in sources:
        if source.placeholder in in_transform or has_moving_edge(written, source.placeholder, free):
            edges.unknown.add(source.name)
            edges.refusals[source.name] = (
                f"It moves a point where the density of {name} may jump or end, which needs a term "
                "that the draws do not give. nef.reweight(refit=True) can try other values."
            )
        for argument in arguments:
            if argument.kind in BOUNDS and source.enters(argument, rebuilder.random):
                edges.bounds.append((argument.kind, rebuilder.expression_of(argument)))
                edges.refusals[source.name] = (
                    f"It moves a bound of {name}, which needs a boundary term that the draws do "
                    "not give. nef.reweight can try other values."
                )
            elif argument.kind is Kind.STRUCTURE and source.enters(argument, rebuilder.random):
                edges.unknown.add(source.name)
                edges.refusals[source.name] = f"It sets {name}.{argument.name}, a count or a shape."
    return edges


def interval(model: pm.Model, rv: Variable, inputs: list[Variable]) -> list[Variable]:
    """Return the ends that a variable's transform keeps it within, given its node's inputs."""
    ends = getattr(model.rvs_to_transforms[rv], "args_fn", lambda *_: ())(*inputs)
    return [end for end in ends if isinstance(end, Variable)]
