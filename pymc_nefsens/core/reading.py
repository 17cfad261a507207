"""Reading a user's model and draws, and checking that they belong together."""

from functools import singledispatch
from typing import NamedTuple, NoReturn

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import Op, Variable

from pymc_nefsens.core.compat.pymc import find_constants, find_observations, rvs_in_graph
from pymc_nefsens.core.coordinates import (
    SAMPLE_DIMS,
    in_model_order,
    same_draws,
    tree_in_model_order,
)
from pymc_nefsens.core.graph.evaluation import current_value
from pymc_nefsens.core.graph.patterns import has_minibatch
from pymc_nefsens.core.graph.variables import free_shapes, transformed_names, untransform
from pymc_nefsens.core.values import flatten_draws, in_memory

_BAMBI_ADVICE = " If they come from Bambi, pass the bambi.Model itself as the model."
#: The samplers that store all of the data with their draws.
_SAMPLERS_WITH_ALL_DATA = "pymc", "nutpie", "pymc_nefsens"


def posterior_group(idata: xr.DataTree) -> xr.Dataset:
    """Return the posterior group, with `chain` and `draw` first."""
    if not isinstance(idata, xr.DataTree):
        raise TypeError(
            f"idata must be a DataTree such as pm.sample returns, not {type(idata).__name__}."
        )
    if "posterior" not in idata.children:
        raise ValueError(f"idata has no posterior group, only {list(idata.children)}.")
    posterior = idata["posterior"].to_dataset()
    for dim in SAMPLE_DIMS:
        if not posterior.sizes.get(dim):
            raise ValueError(f"The posterior needs a dimension {dim!r} that is not empty.")
    return posterior.transpose(*SAMPLE_DIMS, ...)


def read_posterior(idata: xr.DataTree, model: pm.Model) -> xr.Dataset:
    """Return the posterior group, if it can be the model's.

    `chain` and `draw` come first, and then the model's dimensions and labels in the model's order.
    Dask arrays stay lazy: `Draws.blocks` checks their values as it loads them.
    """
    posterior = in_model_order(posterior_group(idata), model, strict=True)
    for name, shape in free_shapes(model).items():
        if name not in posterior.data_vars:
            raise ValueError(
                f"The draws do not belong to the model: its variable {name!r} is not in the "
                f"posterior, which has {list(posterior.data_vars)}."
                + (_BAMBI_ADVICE if name.endswith("_offset") else "")
            )
        draws = posterior.variables[name]
        if draws.dims[:2] != SAMPLE_DIMS or draws.shape[2:] != shape:
            raise ValueError(
                f"The draws do not belong to the model: {name!r} has shape {shape} there, but the "
                f"posterior has the dimensions {dict(draws.sizes)}."
            )
        if draws.chunks is None:
            require_finite(name, draws.values)
    require_same_data(idata, model)
    return posterior


def read_unconstrained(idata: xr.DataTree, model: pm.Model) -> xr.Dataset:
    """Return the transformed values, such as `w_simplex__`, that came with the draws.

    They stay exact where a draw has rounded onto the edge of its space. They count only if they
    cover the posterior's chains and draws and agree with them, since the posterior may have been
    thinned, renumbered or reordered alone.
    """
    posterior = idata["posterior"].to_dataset()
    names = transformed_names(model)
    transformed: dict[str, xr.Variable] = {}
    for group in ("unconstrained_posterior", "posterior"):
        if group not in idata.children or set(names.values()).isdisjoint(idata[group].data_vars):
            continue
        if (stored := same_draws(idata[group].to_dataset(), posterior)) is not None:
            stored = in_model_order(stored.transpose(*SAMPLE_DIMS, ...), model)
            transformed |= {
                name: stored.variables[name] for name in names.values() if name in stored
            }
    if not transformed:
        return xr.Dataset()
    posterior = in_model_order(posterior.transpose(*SAMPLE_DIMS, ...), model)
    variables = {rv.name: posterior.variables[rv.name] for rv in model.free_RVs} | transformed
    # Agreement is checked at the first and the last draw of each chain.
    values = flatten_draws(in_memory(xr.Dataset(variables).isel(draw=[0, -1])))
    return xr.Dataset(
        {
            value_name: transformed[value_name]
            for name, value_name in names.items()
            if value_name in transformed and _transforms_back(model, name, values)
        },
        {dim: posterior[dim] for dim in SAMPLE_DIMS if dim in posterior.indexes},
    )


def _transforms_back(model: pm.Model, name: str, values: dict[str, np.ndarray]) -> bool:
    """Tell whether a variable's transformed values give its draws, to single precision."""
    draws, restored = values[name], untransform(model, name, values)
    return draws.shape == restored.shape and np.allclose(
        restored, draws, rtol=1e-4, atol=1e-5 * np.abs(draws).max(initial=0)
    )


def require_finite(name: str, draws: np.ndarray, chain: int = 0, draw: int = 0) -> None:
    """Refuse NaN and infinite draws, in an array that starts at this `chain` and `draw`."""
    if draws.dtype.kind == "f" and not np.isfinite(draws).all():
        position = np.argwhere(~np.isfinite(draws))[0]
        raise ValueError(
            f"The draws of {name!r} hold {draws[tuple(position)]}, first in chain "
            f"{chain + position[0]} at draw {draw + position[1]}."
        )


class StoredData(NamedTuple):
    """The data that came with some draws. Other libraries, and users, may store only a part."""

    observed: dict[str, np.ndarray]
    constant: dict[str, np.ndarray]
    is_complete: bool


def require_same_data(idata: xr.DataTree, model: pm.Model) -> None:
    """Refuse draws whose observed or constant data differ from the model's."""
    groups = "observed_data", "constant_data"
    idata = tree_in_model_order(idata, model, groups)
    is_complete = idata["posterior"].attrs.get("inference_library") in _SAMPLERS_WITH_ALL_DATA
    observed, constant = (_numeric_arrays(idata, group) for group in groups)
    stored = StoredData(observed, constant, is_complete)
    for name, current in find_constants(model).items():
        if name in constant:
            require_equal(name, current, constant[name], "constant_data")
    for rv in model.observed_RVs:
        compare_observed(rv.owner.op, model, rv, stored)
    names = [rv.name for rv in model.observed_RVs if observed_value(model, rv) is not None]
    missing = [name for name in names if name not in observed]
    # A stored variable that the model lacks may be the missing one under another name.
    if missing and is_complete and observed and observed.keys() <= set(names):
        refuse_draws(f"it observes {missing[0]!r}, which is not in idata.observed_data")


@singledispatch
def compare_observed(op: Op, model: pm.Model, rv: Variable, stored: StoredData) -> None:
    """Compare one observed variable's data. A distribution with more data registers its own."""
    if rv.name in stored.observed and (current := observed_value(model, rv)) is not None:
        require_equal(rv.name, current, stored.observed[rv.name], "observed_data")


def observed_data(model: pm.Model) -> dict[str, np.ndarray]:
    """Return what PyMC's `find_observations` does, without compiling any function."""
    values = {rv.name: observed_value(model, rv) for rv in model.observed_RVs}
    return {name: value for name, value in values.items() if value is not None}


def observed_value(model: pm.Model, rv: Variable) -> np.ndarray | None:
    """Return all of a variable's observations, even if it sees a minibatch, or None if random."""
    value = model.rvs_to_values[rv]
    if has_minibatch([value]):
        return find_observations(model).get(rv.name)
    return None if rvs_in_graph(value) else current_value(value)


def _numeric_arrays(idata: xr.DataTree, group: str) -> dict[str, np.ndarray]:
    variables = idata[group].data_vars if group in idata.children else {}
    return {str(name): v.values for name, v in variables.items() if v.dtype.kind in "biuf"}


def first_difference(current: np.ndarray, saved: np.ndarray) -> tuple[str, str] | None:
    """Describe both arrays where they first differ by more than rounding, or else return None."""
    current, saved = np.ravel(current), np.ravel(saved)
    if current.size != saved.size:
        return f"{current.size} values", str(saved.size)
    is_single = np.float32 in (current.dtype, saved.dtype)
    a, b = (array.astype(np.float32 if is_single else float) for array in (current, saved))
    if np.array_equal(a, b, equal_nan=True):
        return None
    # Another machine may round the last digits differently. In centred data, that error does not
    # shrink with values near 0, so they get an absolute tolerance.
    is_centered = (b < 0).any() and (b > 0).any()
    spread = np.quantile(abs(b[abs(b) > 0]), 0.5, method="lower") if is_centered else 0
    is_close = np.isclose(a, b, rtol=1e-13, atol=1e-12 * spread, equal_nan=True)
    i = is_close.argmin()
    return None if is_close.all() else (f"{current[i]} at position {i}", str(saved[i]))


def require_equal(name: str, current: np.ndarray, saved: np.ndarray, group: str) -> None:
    """Refuse the draws unless the model's `current` data are those `saved` in a group of theirs."""
    if difference := first_difference(current, saved):
        in_model, in_group = difference
        refuse_draws(f"{name!r} has {in_model} in the model and {in_group} in idata.{group}")


def refuse_draws(reason: str) -> NoReturn:
    """Raise the error for draws that were sampled with other data."""
    raise ValueError(
        f"The draws do not belong to the model: {reason}. Sample again, or if pm.set_data changed "
        "the data since sampling, set them back."
    )
