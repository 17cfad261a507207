"""The shapes, transforms and inputs of a model's variables, and their values at any draws."""

from collections.abc import Iterable, Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.transforms import SimplexTransform
from pytensor.graph import Variable, ancestors

from pymc_nefsens.core.compat.pytensor.rewriting import resolve_shapes
from pymc_nefsens.core.graph.evaluation import compiled_per_model
from pymc_nefsens.core.values import Values


def free_inputs(model: pm.Model, outputs: Sequence[Variable]) -> list[str]:
    """Return the free variables that the graphs use directly, in the order of their appearance."""
    free = set(model.free_RVs)
    return [v.name for v in ancestors(outputs, blockers=model.basic_RVs) if v in free]


def deterministic_inputs(model: pm.Model) -> dict[str, list[str]]:
    """Return the free variables that each Deterministic is computed from."""
    return {variable.name: free_inputs(model, [variable]) for variable in model.deterministics}


def transformed_names(model: pm.Model) -> dict[str, str]:
    """Map each free variable that has a transform to the name of its transformed values."""
    names = {rv.name: model.rvs_to_values[rv].name for rv in model.free_RVs}
    return {name: transformed for name, transformed in names.items() if transformed != name}


def unknown_variables(model: pm.Model, names: Iterable) -> list[str]:
    """Return the names that are neither the model's variables nor their transformed values."""
    known = {*model.named_vars, *transformed_names(model).values()}
    return [str(name) for name in names if name not in known]


def is_simplex(model: pm.Model, name: str) -> bool:
    """Tell whether a free variable has the simplex transform, as weights do."""
    return isinstance(model.rvs_to_transforms[model.named_vars[name]], SimplexTransform)


def shapes_of(model: pm.Model, *variables: Variable) -> list[tuple[int, ...]]:
    """Return the shape of one draw of each variable, under the model's current data."""
    unknown = [variable for variable in variables if None in variable.type.shape]
    shapes = iter(_shapes(model, *unknown)({}) if unknown else [])
    return [
        tuple(next(shapes)[0].tolist()) if None in variable.type.shape else variable.type.shape
        for variable in variables
    ]


@compiled_per_model
def _shapes(model: pm.Model, *variables: Variable) -> list[Variable]:
    return resolve_shapes([pt.as_tensor(variable.shape) for variable in variables])


def broadcast_prior(
    model: pm.Model, name: str, prior: Variable, shape: tuple[int, ...]
) -> Variable:
    """Repeat a distribution for each element of the variable `name`, which has this shape."""
    [own], core = shapes_of(model, prior), prior.owner.op.ndim_supp
    if own == shape:
        return prior
    axes = enumerate(zip(own[::-1], shape[::-1], strict=False))
    if len(own) > len(shape) or any(a != b and (a != 1 or i < core) for i, (a, b) in axes):
        raise ValueError(
            f"The prior of {name!r} has shape {own}, which does not broadcast to that of one "
            f"draw, {shape}."
        )
    return change_dist_size(prior, shape[: len(shape) - core])


def free_shapes(model: pm.Model) -> dict[str, tuple[int, ...]]:
    """Return the shape of one draw of each free variable."""
    shapes = shapes_of(model, *model.free_RVs)
    return {rv.name: shape for rv, shape in zip(model.free_RVs, shapes, strict=True)}


def transformed_graph(model: pm.Model, rv: Variable) -> Variable:
    """Return a free variable on the unconstrained scale on which samplers move."""
    transform = model.rvs_to_transforms[rv]
    return rv if transform is None else transform.forward(rv, *rv.owner.inputs)


def compute_variable(model: pm.Model, name: str, values: Values) -> np.ndarray:
    """Compute a Deterministic, or transformed values such as `w_simplex__`, for each draw."""
    return _variable(model, name)(values)[0]


@compiled_per_model
def _variable(model: pm.Model, name: str) -> list[Variable]:
    if name in model.named_vars:
        return [model[name]]
    [rv] = (rv for rv in model.free_RVs if model.rvs_to_values[rv].name == name)
    return [transformed_graph(model, rv)]


def untransform(model: pm.Model, name: str, values: Values) -> np.ndarray:
    """Compute the free variable `name` from its transformed values, for each draw."""
    return _untransformed(model, name)(values)[0]


@compiled_per_model
def _untransformed(model: pm.Model, name: str) -> list[Variable]:
    rv = model[name]
    return [model.rvs_to_transforms[rv].backward(model.rvs_to_values[rv], *rv.owner.inputs)]


def move_off_edges(model: pm.Model, values: Values) -> dict[str, np.ndarray]:
    """Move draws slightly inside their supports, since they may have rounded onto a boundary."""
    moved = dict(values)
    for name in transformed_names(model).keys() & values.keys():
        draws = values[name].astype(float)
        center = draws.mean(0)
        if is_simplex(model, name):
            # Equal weights would make an asymmetric prior look symmetric.
            ramp = np.arange(1, draws.shape[-1] + 1)
            center, draws = ramp / ramp.sum(), draws / draws.sum(-1, keepdims=True)
        moved[name] = draws + 1e-3 * (center - draws)
    return moved
