"""What a transform says about a variable's support, which a user's own transform can narrow."""

import warnings
from collections.abc import Sequence

import pymc as pm
from pymc.distributions.transforms import ChainedTransform, IntervalTransform, Ordered, Transform
from pytensor.graph import Constant, Op, Variable

from pymc_nefsens.core.compat.pymc import default_transform
from pymc_nefsens.core.compat.pymc.arguments import arguments
from pymc_nefsens.core.compat.pytensor import equal_computations, ops
from pymc_nefsens.core.graph.distribution import BOUNDS
from pymc_nefsens.core.graph.patterns import op_type
from pymc_nefsens.core.graph.traversal import downstream, upstream

_AFFINE = (ops.Add, ops.Sub, ops.Neg, ops.Mul, ops.TrueDiv, ops.DimShuffle, ops.Cast)
_ENDS = {"log": (0,), "logodds": (0, 1)}


def support_inputs(model: pm.Model, rv: Variable, inputs: Sequence[Variable]) -> set[Variable]:
    """Return what the range of a user's transform depends on, given the inputs of `rv`'s node."""
    value = model.rvs_to_values[rv].type()
    links = chain_links(model.rvs_to_transforms[rv])
    # A shift or a scaling of the sampler's values leaves their range as it is.
    while links and _is_affine(links[-1].backward(value, *inputs), value):
        links.pop()
    if links and isinstance(links[-1], Ordered) and _has_common_bounds(model, rv):
        links.pop()
    if not links or (len(links) == 1 and _is_default_interval(links[0], rv)):
        return set()
    return upstream([ChainedTransform(links).backward(value, *inputs)], set(model.free_RVs))


def has_custom_interval(model: pm.Model, rv: Variable) -> bool:
    """Tell whether the user gave a variable an Interval transform."""
    links = chain_links(model.rvs_to_transforms[rv])
    return any(isinstance(t, IntervalTransform) and not _is_default_interval(t, rv) for t in links)


def is_ordered(model: pm.Model, rv: Variable) -> bool:
    """Tell whether a variable's transform keeps its elements in increasing order."""
    links = chain_links(model.rvs_to_transforms[rv])
    return any(isinstance(link, Ordered) and link.ascending for link in links)


def may_narrow_support(model: pm.Model, rv: Variable) -> bool:
    """Tell whether a variable has a transform other than its default and an increasing order."""
    with warnings.catch_warnings(action="ignore"):
        default = default_transform(rv.owner.op, rv)
    for link in chain_links(model.rvs_to_transforms[rv]):
        if isinstance(link, Ordered):
            is_usual = link.ascending and (not link.positive or natural_ends(rv.owner.op) == (0,))
        elif isinstance(link, IntervalTransform):
            is_usual = _is_default_interval(link, rv)
        else:
            is_usual = type(link) is type(default)
        if not is_usual:
            return True
    return False


def natural_ends(op: Op) -> tuple[int, ...]:
    """Return 0 for a distribution of positive numbers, and 0 and 1 for one of probabilities."""
    return _ENDS.get(getattr(default_transform(op, None), "name", ""), ())


def chain_links(transform: Transform | None) -> list[Transform]:
    """Return the transforms that one consists of."""
    if isinstance(transform, ChainedTransform):
        return [link for inner in transform.transform_list for link in chain_links(inner)]
    return [] if transform is None else [transform]


def _is_affine(graph: Variable, value: Variable) -> bool:
    return all(op_type(v) in _AFFINE for v in downstream([value], [graph], ()) - {value})


def _is_default_interval(transform: Transform, rv: Variable) -> bool:
    if not isinstance(transform, IntervalTransform):
        return False
    # PyMC warns of a mixture that has no default transform.
    with warnings.catch_warnings(action="ignore"):
        default = default_transform(rv.owner.op, rv)
    if not isinstance(default, IntervalTransform):
        return False
    value = rv.type()
    given, usual = (t.backward(value, *rv.owner.inputs) for t in (transform, default))
    return equal_computations([given], [usual])


def _has_common_bounds(model: pm.Model, rv: Variable) -> bool:
    """Tell whether all elements have the same bounds, so that transforming keeps their order."""
    listed = arguments(rv.owner, set(model.named_vars.values()))
    return all(
        bound.unique_value is not None if isinstance(bound, Constant) else all(bound.broadcastable)
        for bound in (argument.given for argument in listed if argument.kind in BOUNDS)
    )
