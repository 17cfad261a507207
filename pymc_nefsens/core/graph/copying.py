"""Copying a model, or graphs in it, with other priors, or other values for some numbers."""

from collections.abc import Callable, Iterable, Mapping
from graphlib import TopologicalSorter
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.transforms import Transform
from pytensor.compile import SharedVariable
from pytensor.graph import Apply, Variable, ancestors

from pymc_nefsens.core.compat.pymc import MinibatchRandomVariable
from pymc_nefsens.core.compat.pymc.arguments import Argument
from pymc_nefsens.core.compat.pymc.signatures import is_distribution
from pymc_nefsens.core.compat.pytensor import NoneConst, NoneTypeT, RandomType, ops
from pymc_nefsens.core.graph.patterns import is_infinite, op_type
from pymc_nefsens.core.graph.traversal import copy_downstream, upstream


class GraphCopier:
    """Copies parts of a model's graph, with the keys of `changes` replaced by its values.

    The original graphs stay as they are. Copies refer to the model's own random variables unless
    `changes` has others for them, and draw from new generators with fixed seeds.
    """

    def __init__(self, model: pm.Model, changes: Mapping[Variable, Variable]) -> None:
        self.random = set(model.basic_RVs)
        self.copies = dict(changes)
        self.generators: list[SharedVariable] = []
        #: The inputs of the latest copy of each distribution's node.
        self.inputs: dict[Apply, list[Variable]] = {}

    def expression(self, variable: Variable) -> Variable:
        """Return the copy of a variable, which is the variable itself if nothing in it changes."""
        copy_downstream(self.copies, [variable], _apply_retyping, self.random)
        return self.copies.get(variable, variable)

    def expression_of(self, argument: Argument) -> Variable:
        """Return the input that an argument became in the latest copy of its distribution."""
        return self.inputs[argument.node][argument.position]

    def distribution(self, rv: Variable, values: Mapping[Argument, Variable]) -> Variable:
        """Return a copy of a distribution, with new `values` for some of its arguments."""
        node = rv.owner
        changed = self._inputs_for({a: value for a, value in values.items() if a.node is node})
        inputs: list[Variable] = []
        for position, old in enumerate(node.inputs):
            if position in changed:
                new = _broadcast_like(changed[position], self.expression(old))
            elif isinstance(old.type, RandomType):
                new = pytensor.shared(np.random.default_rng(len(self.generators)))
                self.generators.append(new)
            elif is_distribution(old) and old not in self.random:
                new = self.distribution(old, values)
            elif op_type(old) is ops.DimShuffle and is_infinite(end := old.owner.inputs[0]):
                # PyMC ignores an infinite bound only if it is a bare constant, or else gives NaN.
                new = pt.constant(end.data.reshape(old.type.shape))
            else:
                new = self.expression(old)
            inputs.append(new)
        self.inputs[node] = inputs
        return _apply_retyping(node, inputs)[rv.index]

    def _inputs_for(self, values: Mapping[Argument, Variable]) -> dict[int, Variable]:
        """Return, by position, the inputs that new arguments of one distribution become."""
        by_position = {argument.position: value for argument, value in values.items()}
        inputs = {a.position: a.convert(value) for a, value in values.items()}
        for pair in {argument.pair for argument in values if argument.pair}:
            # PyMC converts the two together, so an argument that stays as it was is needed too.
            members = zip(pair.positions, pair.given.items(), strict=True)
            typed = {name: by_position.get(i, self.expression(old)) for i, (name, old) in members}
            inputs |= pair.inputs(typed)
        return inputs


def _broadcast_like(new: Variable, old: Variable) -> Variable:
    new = pt.atleast_Nd(new, n=old.ndim)
    axes = zip(new.broadcastable[::-1], old.broadcastable[::-1], strict=False)
    is_smaller = any(new_is_one and not old_is_one for new_is_one, old_is_one in axes)
    return pt.second(old, new) if is_smaller else new


def _apply_retyping(node: Apply, inputs: list[Variable]) -> list[Variable]:
    """Apply a node's op to new inputs, which may be floats where the old ones were integers."""
    op = node.op
    try:
        return op.make_node(*inputs).outputs
    except (TypeError, NotImplementedError):  # An op with an inner graph has fixed input types.
        if not isinstance(op, pm.SymbolicRandomVariable):
            raise
    if not op.inline_logprob:
        # Its log-density is computed from the inputs, so the inner graph's types do not matter.
        return Apply(op, inputs, [output.type() for output in node.outputs]).outputs
    inner = ops.inner_graph(op)
    placeholders = [v if isinstance(v.type, NoneTypeT) else v.type() for v in inputs]
    copies = dict(zip(inner.inputs, placeholders, strict=True))
    copy_downstream(copies, inner.outputs, _apply_retyping)
    outputs = [copies[output] for output in inner.outputs]
    retyped = type(op)(
        inputs=placeholders, outputs=outputs, extended_signature=op.extended_signature
    )
    return retyped.make_node(*inputs).outputs


def copy_model(
    model: pm.Model,
    copies: dict[Variable, Variable],
    convert: Callable[[Variable], Variable],
    convert_transform: Callable[[Variable, Variable], Transform | None],
    order: Iterable[str] | None = None,
) -> pm.Model:
    """Build a model with the same names, in which each graph is replaced by `convert(graph)`.

    Each new variable but a `pm.Data` is added to `copies`, for `convert` to use in later ones.
    `convert_transform` takes a free variable and its copy. PyMC's `fgraph_from_model` cannot do
    this job: it refuses initial values, and replacements of another type. The variables are copied
    in the model's order, unless their names are given in another `order`.
    """
    copy = pm.Model(model=None, check_bounds=model.check_bounds)
    for dim, length in model.dim_lengths.items():
        copy.add_coord(dim, model.coords[dim], length=length)
    for name in order or model.named_vars:
        old = model.named_vars[name]
        new, dims = convert(old), model.named_vars_to_dims.get(name)
        if old in model.data_vars:
            copy.register_data_var(new, dims if new.ndim == old.ndim else None)
        elif old in model.basic_RVs:
            if old in model.free_RVs:
                options = {"default_transform": None, "transform": convert_transform(old, new)}
            else:
                options = {"observed": convert(model.rvs_to_values[old])}
            if isinstance(new.owner.op, MinibatchRandomVariable):
                new, *sizes = new.owner.inputs
                options["total_size"] = [None if size is NoneConst else size for size in sizes]
            new = copy.register_rv(new, name, dims=dims, **options)
        else:
            register = pm.Potential if old in model.potentials else pm.Deterministic
            new = register(name, new.copy(), model=copy, dims=dims)
        if old not in model.data_vars:
            copies[old] = new
    for rv, start in model.rvs_to_initial_values.items():
        copy.set_initval(copies[rv], convert(start) if isinstance(start, Variable) else start)
    return copy


def changed_model(
    model: pm.Model, variables: Mapping[Variable, Variable], arguments: Mapping[Argument, Variable]
) -> pm.Model:
    """Return a copy of a model with replacements for some variables and some priors' arguments.

    Each of `variables`, such as a `pm.Data`, is replaced wherever it occurs.
    """
    return _changed_model(model, variables, arguments, {})


class Replacement(NamedTuple):
    """Another prior for a free variable. Its graphs may depend on the model's variables."""

    distribution: Variable
    transform: Transform | None
    #: An initial value, in place of the variable's own.
    start: np.ndarray | Variable | None = None
    #: A log-density to add to that of the distribution.
    potential: Variable | None = None


def replace_priors(model: pm.Model, priors: Mapping[str, Replacement]) -> pm.Model:
    """Return a copy of a model in which some free variables have other priors."""
    return _changed_model(model, {}, {}, priors)


def definition_order(model: pm.Model, distributions: Mapping[str, Variable]) -> list[str]:
    """Return the model's names, each after those it needs once some have other `distributions`.

    Raises `graphlib.CycleError` if there is no such order.
    """
    named, needs = set(model.named_vars.values()), {}
    for name, variable in model.named_vars.items():
        node = distributions.get(name, variable).owner
        inputs = [*(node.inputs if node else ())]
        if variable in model.observed_RVs:
            inputs.append(model.rvs_to_values[variable])
        needs[name] = [v.name for v in ancestors(inputs, blockers=named) if v in named]
    return list(TopologicalSorter(needs).static_order())


def _changed_model(
    model: pm.Model,
    variables: Mapping[Variable, Variable],
    arguments: Mapping[Argument, Variable],
    priors: Mapping[str, Replacement],
) -> pm.Model:
    copier = GraphCopier(model, variables)
    data = {a.given: new for a, new in arguments.items() if a.given in model.data_vars}
    # The two parts of an imputed variable can be outputs of one node.
    nodes: dict[Apply, Apply] = {}

    def convert(old: Variable) -> Variable:
        if old in copier.copies or old not in model.basic_RVs:
            return data[old] if old in data else copier.expression(old)
        if old.name in priors:
            return copier.distribution(priors[old.name].distribution, {})
        if old.owner not in nodes:
            nodes[old.owner] = copier.distribution(old, arguments).owner
        return nodes[old.owner].outputs[old.index]

    def convert_transform(old: Variable, _: Variable) -> Transform | None:
        return priors[old.name].transform if old.name in priors else model.rvs_to_transforms[old]

    distributions = {name: prior.distribution for name, prior in priors.items()}
    order = definition_order(model, distributions) if priors else None
    copy = copy_model(model, copier.copies, convert, convert_transform, order)
    for name, prior in priors.items():
        if isinstance(prior.start, Variable):
            copy.set_initval(copy[name], copier.expression(prior.start).astype(copy[name].dtype))
        elif prior.start is not None:
            copy.set_initval(copy[name], prior.start)
        if prior.potential is not None:
            pm.Potential(f"{name}_new_prior__", copier.expression(prior.potential), model=copy)
    _drop_impossible_starts(copy)
    return copy


def _drop_impossible_starts(model: pm.Model) -> None:
    """Remove each `initval` that the changed numbers have put outside the support."""
    while initialized := [rv for rv, x in model.rvs_to_initial_values.items() if x is not None]:
        with pytensor.config.change_flags(mode="FAST_COMPILE"), np.errstate(all="ignore"):
            logps = model.point_logps(model.initial_point(random_seed=0))
        failed = [model.named_vars[name] for name, logp in logps.items() if not np.isfinite(logp)]
        # Drop one at a time: a failed variable's own start first, and then its parents'.
        parents = upstream([v for rv in failed for v in rv.owner.inputs], model.basic_RVs)
        suspects = [rv for group in (failed, parents) for rv in initialized if rv in group]
        if not suspects:
            return
        model.set_initval(suspects[0], None)
