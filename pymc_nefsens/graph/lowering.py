"""Translate a model written with `pymc.dims` into the same model of plain tensors."""

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Constant, FunctionGraph, Variable, ancestors, rewrite_graph
from pytensor.tensor.sharedvar import TensorSharedVariable

from pymc_nefsens.graph.evaluation import remembered, replaced
from pymc_nefsens.graph.signatures import is_distribution


def plain_model(model: pm.Model) -> pm.Model:
    """Return the model itself, or a twin without labelled tensors that follows its `pm.Data`."""
    if not any(map(_is_labelled, model.named_vars.values())):
        return model
    return remembered(model, ("plain", *model.coords.values()), lambda: _twin(model))


def _is_labelled(variable: Variable) -> bool:
    return hasattr(variable.type, "dims")


def _twin(model: pm.Model) -> pm.Model:
    twin = pm.Model(model=None, check_bounds=model.check_bounds)
    for dim, length in model.dim_lengths.items():
        twin.add_coord(dim, model.coords[dim], length=length)
    twins: dict[Variable, Variable] = {}
    for name, old in model.named_vars.items():
        dims = model.named_vars_to_dims.get(name)
        if old in model.data_vars:
            new = TensorSharedVariable(
                _plain_type(old), None, None, container=old.container, name=name
            )
            twin.register_data_var(new, dims)
        elif old in model.basic_RVs:
            new = _lowered(old, twins)
            if not is_distribution(new):
                raise NotImplementedError(_refusal(name, "its distribution or order of dimensions"))
            value = model.rvs_to_values[old]
            if old in model.observed_RVs:
                twin.register_rv(new, name, dims=dims, observed=_lowered(value, twins))
            elif not _is_labelled(old) or model.rvs_to_transforms[old] is None:
                transform = model.rvs_to_transforms[old]
                twin.register_rv(new, name, dims=dims, default_transform=None, transform=transform)
            elif twin.rvs_to_values[twin.register_rv(new, name, dims=dims)].name != value.name:
                raise NotImplementedError(_refusal(name, "its transform"))
        else:
            add = pm.Potential if old in model.potentials else pm.Deterministic
            new = add(name, _lowered(old, twins).copy(), model=twin, dims=dims)
        twins[old] = new
    return twin


def _plain_type(variable: Variable) -> pt.TensorType:
    return pt.TensorType(variable.type.dtype, variable.type.shape)


def _lowered(variable: Variable, twins: dict[Variable, Variable]) -> Variable:
    """Return a graph of plain tensors, in terms of the twins of the model's variables."""
    from pytensor.xtensor import as_xtensor

    # Rewriting copies a graph, so the twins are kept out of it until it is done.
    plain = {}
    for old in ancestors([variable], blockers=twins):
        if old in twins:
            plain[old] = _plain_type(old)()
        elif isinstance(old, Constant) and _is_labelled(old):
            plain[old] = pt.constant(old.data)
    stand_ins = {
        old: as_xtensor(new, dims=old.type.dims) if _is_labelled(old) else new
        for old, new in plain.items()
    }
    [graph] = replaced([variable], stand_ins)
    output = graph.values if _is_labelled(graph) else graph
    copy = FunctionGraph(outputs=[output], clone=True, copy_inputs=False)
    rewrite_graph(copy, include=["lower_xtensor"])
    return replaced(copy.outputs, {plain[old]: new for old, new in twins.items() if old in plain})[
        0
    ]


def _refusal(name: str, what: str) -> str:
    return (
        f"{name} is written with pymc.dims, and {what} cannot be translated. The same model "
        "written with plain distributions and dims= takes the same draws."
    )
