"""A Bambi model and its draws, as a PyMC model and draws that belong together.

After sampling, Bambi changes the draws in two ways, so that they no longer fit `backend.model`.

- It samples the intercept at the predictors' means, where its prior applies, and stores the one at
  0. Here the first is the free variable `Intercept_centered`, and `Intercept` is a Deterministic.
- It drops the offsets of group effects, which are recovered here by dividing by their scale.
"""

from collections.abc import Container, Iterable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import Variable

from pymc_nefsens.core.adapters.reuse import reuse
from pymc_nefsens.core.compat.bambi import built_copy, predictor_means, response_parameters
from pymc_nefsens.core.compat.pymc.arguments import Argument, arguments
from pymc_nefsens.core.coordinates import in_model_order
from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.graph.cache import per_model
from pymc_nefsens.core.graph.copying import GraphCopier
from pymc_nefsens.core.graph.evaluation import current_value
from pymc_nefsens.core.graph.traversal import upstream
from pymc_nefsens.core.graph.variables import compute_variable
from pymc_nefsens.core.reading import posterior_group
from pymc_nefsens.core.values import spaced_positions

#: By intercept, and then by coefficient: the mean of its predictor.
type _Means = Mapping[str, Mapping[str, np.ndarray]]

_CENTERED, _OFFSET, _ROWS = "_centered", "_offset", "__obs__"


class TranslatedModel(pm.Model):
    """A copy of the PyMC model that Bambi built, whose variables are those that Bambi reports."""

    predictor_means: _Means


def translate_fit(idata: xr.DataTree, model: Any) -> tuple[xr.DataTree, TranslatedModel]:
    """Return the draws of a `bambi.Model` with all its free variables, and its copy."""
    posterior = posterior_group(idata)
    # These are as large as the data, so a refit stores them only if the first fit did.
    left_out = {name for name in response_parameters(model) if name not in posterior}
    translated = translate_model(model, left_out)
    posterior = _add_free_variables(in_model_order(posterior, translated, strict=True), translated)
    if predictions := _predictions(posterior, translated):
        translated = translate_model(model, left_out | predictions)
    result = idata.copy()
    result["posterior"].dataset = posterior
    return result, translated


def translate_model(model: Any, without: Iterable[str] | None = None) -> TranslatedModel:
    """Copy a `bambi.Model` `without` some Deterministics, by default those that it never stores."""
    left_out = frozenset(response_parameters(model) if without is None else without)
    if not model.built:
        model = built_copy(model)
        return reuse(_copy(model.backend.model, predictor_means(model), left_out))
    copies = _copies(model.backend.model)
    if left_out not in copies:
        copies[left_out] = _copy(model.backend.model, predictor_means(model), left_out)
    return copies[left_out]


@per_model
def _copies(model: pm.Model) -> dict[frozenset[str], TranslatedModel]:
    """Return the copies made so far, by the Deterministics that they leave out."""
    return {}


def _add_free_variables(posterior: xr.Dataset, model: TranslatedModel) -> xr.Dataset:
    """Add the free variables that Bambi does not store. Dask arrays stay lazy."""
    added = {}
    for intercept, means in model.predictor_means.items():
        if intercept + _CENTERED not in posterior:
            _require_uncentered(intercept, posterior)
            centered = _stored(intercept, posterior, model)
            for name, mean in means.items():
                coefficient = _stored(name, posterior, model)
                dims = coefficient.dims[2 : 2 + mean.ndim]
                centered = centered + (coefficient * xr.Variable(dims, mean)).sum(
                    dims, skipna=False
                )
            added[intercept + _CENTERED] = centered
    for effect, scale in _noncentered_effects(model).items():
        if effect + _OFFSET not in posterior:
            effects, scales = (_stored(name, posterior, model) for name in (effect, scale))
            added[effect + _OFFSET] = effects / scales
    return posterior.assign(added)


def _predictions(posterior: xr.Dataset, model: pm.Model) -> set[str]:
    """Return the Deterministics that Bambi's `predict` has overwritten, as for other data."""
    by_row = [
        v.name for v in model.deterministics if _ROWS in model.named_vars_to_dims.get(v.name, ())
    ]
    if not (names := [name for name in by_row if name in posterior]):
        return set()
    draws = Draws.read(xr.DataTree.from_dict({"posterior": posterior}), model)
    values = draws.at(spaced_positions(draws.size, 4), [*draws.free, *names])

    def is_current(name: str) -> bool:
        stored, computed = values[name], compute_variable(model, name, values)
        tolerance = 1e-5 * np.abs(computed).max()
        return stored.shape == computed.shape and np.allclose(stored, computed, atol=tolerance)

    return {name for name in names if not is_current(name)}


def internal_variables(model: pm.Model) -> set[str]:
    """Return the variables that only Bambi's parametrisation needs, which users do not report."""
    if not isinstance(model, TranslatedModel):
        return set()
    centered = {intercept + _CENTERED for intercept in model.predictor_means}
    return centered | {effect + _OFFSET for effect in _noncentered_effects(model)}


def prior_variable(model: pm.Model, name: str) -> str:
    """Return the variable that has what users call the prior of `name`."""
    is_centered = isinstance(model, TranslatedModel) and name in model.predictor_means
    return name + _CENTERED if is_centered else name


def _copy(source: pm.Model, means: _Means, left_out: Container[str]) -> TranslatedModel:
    model = TranslatedModel(model=None, check_bounds=source.check_bounds)
    model.predictor_means = means
    for dim, length in source.dim_lengths.items():
        model.add_coord(dim, source.coords[dim], length=length)
    copier = GraphCopier(source, {})
    for name, old in source.named_vars.items():
        if name in left_out:
            continue
        new_name = name + _CENTERED if name in means else name
        dims = source.named_vars_to_dims.get(name)
        if old in source.free_RVs:
            numbers = _name_arguments(model, source, old) if name in means else {}
            transform = source.rvs_to_transforms[old]
            new = copier.distribution(old, numbers)
            model.register_rv(new, new_name, dims=dims, default_transform=None, transform=transform)
            model.set_initval(new, source.rvs_to_initial_values[old])
        elif old in source.observed_RVs:
            observed = source.rvs_to_values[old]
            new = model.register_rv(
                copier.distribution(old, {}), name, observed=observed, dims=dims
            )
        elif old in source.data_vars:
            model.register_data_var(new := old, dims)
        else:
            register = pm.Potential if old in source.potentials else pm.Deterministic
            new = register(new_name, copier.expression(old).copy(), model=model, dims=dims)
        copier.copies[old] = new
    for intercept, terms in means.items():
        shift = sum(pt.tensordot(mean, model[name], mean.ndim) for name, mean in terms.items())
        dims = source.named_vars_to_dims.get(intercept)
        pm.Deterministic(intercept, model[intercept + _CENTERED] - shift, model=model, dims=dims)
    return model


def _name_arguments(model: pm.Model, source: pm.Model, rv: Variable) -> dict[Argument, Variable]:
    """Make data of a prior's numbers, so that they keep names such as `Intercept.mu`."""
    named, numbers = set(source.named_vars.values()), {}
    for argument in arguments(rv.owner, named):
        if argument.is_choice and named.isdisjoint(upstream([argument.given], named)):
            value = current_value(argument.given).astype(float)
            numbers[argument] = pt.constant(value, f"{rv.name}.{argument.name}")
            model.register_data_var(numbers[argument])
    return numbers


@per_model
def _noncentered_effects(model: pm.Model) -> dict[str, str]:
    """Return the scale of each group effect that is the product of an offset and a scale."""
    named, effects = set(model.named_vars.values()), {}
    for effect in model.deterministics:
        inputs = {v.name for v in upstream(effect.owner.inputs, named) & named}
        if len(inputs) == 2 and effect.name + _OFFSET in inputs:
            [effects[effect.name]] = inputs - {effect.name + _OFFSET}
    return effects


def _stored(name: str, posterior: xr.Dataset, model: pm.Model) -> xr.Variable:
    """Return a variable's draws, which must have the model's dimensions."""
    if name not in posterior.data_vars:
        raise ValueError(
            f"The draws do not belong to the model: its variable {name!r} is not in the posterior, "
            f"which has {list(posterior.data_vars)}."
        )
    draws, dims = posterior.variables[name], model.named_vars_to_dims.get(name, ())
    sizes = {dim: len(model.coords[dim]) for dim in dims}
    if draws.shape[2:] != tuple(sizes.values()):
        raise ValueError(
            f"The draws do not belong to the model: {name!r} has the dimensions {sizes} there, but "
            f"{dict(draws.sizes)} in the posterior."
        )
    return xr.Variable((*draws.dims[:2], *dims), draws.data)


def _require_uncentered(intercept: str, posterior: xr.Dataset) -> None:
    """Refuse draws that a sampler marked as its own, and that never passed through Bambi."""
    if "inference_library" in posterior.attrs and "modeling_interface" not in posterior.attrs:
        raise ValueError(
            f"These draws did not come from Bambi's fit(), so {intercept!r} may be the centred "
            "intercept. If they were sampled from model.backend.model, pass that as the model."
        )
