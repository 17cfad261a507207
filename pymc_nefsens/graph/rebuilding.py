"""Copy a model's graphs with other values, or placeholders, for some of its numbers."""

from collections.abc import Mapping

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import Apply, Variable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type_other import NoneTypeT

from pymc_nefsens.graph.arguments import Argument
from pymc_nefsens.graph.evaluation import copy_into
from pymc_nefsens.graph.signatures import is_distribution
from pymc_nefsens.graph.sources import Source


class Rebuilder:
    """Makes copies that use `changes` in place of variables, such as a `pm.Data`.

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
        copy_into(self.copies, [variable], _applied, self.random)
        return self.copies.get(variable, variable)

    def expression_of(self, argument: Argument) -> Variable:
        """Return the input that an argument became in the latest copy of its distribution."""
        return self.inputs[argument.node][argument.position]

    def distribution(self, rv: Variable, values: Mapping[Argument, Variable]) -> Variable:
        """Return a copy of a distribution, with new `values` for some of its arguments."""
        node = rv.owner
        changed = {argument.position: argument for argument in values if argument.node is node}
        inputs: list[Variable] = []
        for position, old in enumerate(node.inputs):
            if position in changed:
                argument = changed[position]
                new = _shaped_like(argument.convert(values[argument], inputs), self.expression(old))
            elif isinstance(old.type, RandomType):
                new = pytensor.shared(np.random.default_rng(len(self.generators)))
                self.generators.append(new)
            elif is_distribution(old) and old not in self.random:
                new = self.distribution(old, values)
            else:
                new = self.expression(old)
            inputs.append(new)
        self.inputs[node] = inputs
        return _applied(node, inputs)[rv.index]


def _shaped_like(new: Variable, old: Variable) -> Variable:
    new = pt.atleast_Nd(new, n=old.ndim)
    pairs = zip(new.broadcastable[::-1], old.broadcastable[::-1], strict=False)
    return pt.second(old, new) if any(ours and not theirs for ours, theirs in pairs) else new


def _applied(node: Apply, inputs: list[Variable]) -> list[Variable]:
    """Apply a node's operation to new inputs, which may be real where the old ones were whole."""
    op = node.op
    try:
        return op.make_node(*inputs).outputs
    except (TypeError, NotImplementedError):
        if not is_distribution(node.outputs[0]):
            raise
    if not op.inline_logprob:
        # Its log-density is a function of the inputs, which has no use for the inner graph.
        return Apply(op, inputs, [output.type() for output in node.outputs]).outputs
    inner = op.fgraph.unfreeze()
    stand_ins = [v if isinstance(v.type, NoneTypeT) else v.type() for v in inputs]
    copies = dict(zip(inner.inputs, stand_ins, strict=True))
    copy_into(copies, inner.outputs, _applied)
    outputs = [copies[output] for output in inner.outputs]
    retyped = type(op)(inputs=stand_ins, outputs=outputs, extended_signature=op.extended_signature)
    return retyped.make_node(*inputs).outputs


def changed_model(model: pm.Model, changes: Mapping[Source, np.ndarray]) -> pm.Model:
    """Return a new model like this one, but for the values of some sources."""
    constants = {source: pt.constant(value, dtype="float64") for source, value in changes.items()}
    data = {source.given: value for source, value in constants.items() if not source.arguments}
    values = {a: value for source, value in constants.items() for a in source.arguments}
    rebuilder = Rebuilder(model, data)
    copy = pm.Model(model=None, check_bounds=model.check_bounds)
    for dim, length in model.dim_lengths.items():
        copy.add_coord(dim, model.coords[dim], length=int(length.eval(mode="FAST_COMPILE")))
    for name, old in model.named_vars.items():
        dims = model.named_vars_to_dims.get(name)
        if old in model.free_RVs:
            moves_bound = any(source.refusal for source in changes)
            rebuilder.copies[old] = copy.register_rv(
                rebuilder.distribution(old, values),
                name,
                dims=dims,
                default_transform=None,
                transform=model.rvs_to_transforms[old],
                initval=None if moves_bound else model.rvs_to_initial_values[old],
            )
        elif old in model.observed_RVs:
            observed = model.rvs_to_values[old]
            new = rebuilder.distribution(old, values)
            rebuilder.copies[old] = copy.register_rv(new, name, dims=dims, observed=observed)
        elif old in model.potentials:
            pm.Potential(name, rebuilder.expression(old).copy(), model=copy, dims=dims)
        elif old in model.deterministics:
            pm.Deterministic(name, rebuilder.expression(old), model=copy, dims=dims)
    return copy
