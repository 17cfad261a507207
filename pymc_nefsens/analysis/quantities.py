"""The quantities of an analysis: variables of the posterior, and the user's functions of it."""

import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nefsens.analysis import quantity_checks as checks
from pymc_nefsens.analysis.estimators.columns import Columns
from pymc_nefsens.core.adapters.bambi import internal_variables
from pymc_nefsens.core.coordinates import SAMPLE_DIMS
from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.graph.variables import compute_variable, transformed_names
from pymc_nefsens.core.names import (
    Filter,
    Functions,
    VarNames,
    as_index,
    as_names,
    selected_names,
    stored_name,
)
from pymc_nefsens.core.reasons import Reason
from pymc_nefsens.core.values import Values, count_draws, flatten, in_memory

_MOST_RESULTS = 10_000_000
#: How many draws of each chain of a Dask posterior the user's functions are first tried on.
_TRIAL_DRAWS = 32
#: What a user's function or graph may raise at points that are not among the posterior's draws.
_DOMAIN_ERRORS = (ValueError, KeyError, IndexError)


class Quantities:
    """What to estimate, selected by ArviZ's arguments and by `positions` along some dimensions."""

    def __init__(
        self,
        draws: Draws,
        var_names: VarNames = None,
        filter_vars: Filter = None,
        coords: Mapping[str, Any] | None = None,
        functions: Functions | None = None,
        positions: Mapping[Any, Sequence[int]] | None = None,
    ) -> None:
        self.draws, self.positions = draws, positions or {}
        self.functions = checks.read_functions(functions, draws.posterior)
        self.coords = {d: as_index(c) for d, c in (coords or {}).items() if d not in SAMPLE_DIMS}
        self.variables = select_variables(draws, var_names, filter_vars, self.functions)
        self.names = [*self.variables, *self.functions]
        if not self.names:
            raise ValueError(
                f"var_names={var_names!r} selects nothing, and there are no quantities."
            )

        trial = draws.posterior
        if draws.is_lazy and self.functions:
            trial = in_memory(trial.head(draw=_TRIAL_DRAWS))
        #: Each quantity's draws. Of a Dask posterior, only their types and shapes are used.
        self._arrays = {name: self.evaluate(name, trial) for name in self.names}
        for name in self.functions:
            checks.require_drawwise(self._arrays[name], name, partial(self.evaluate, name), trial)
        used = draws.posterior.data_vars if self.functions else self.variables
        checks.require_current_deterministics(draws, used)
        #: An array for each quantity, with its dimensions and coordinates but without draws.
        self.templates = _templates(self._arrays)
        self._can_vary: dict[str, np.ndarray] = {}
        dims = {dim for template in self.templates.values() for dim in template.dims}
        if unknown := set(self.coords) - dims - set(draws.posterior.dims):
            raise ValueError(f"coords names {sorted(unknown)}, but the dimensions are {dims}.")

    def require_room(self, count: int, what: str) -> None:
        """Refuse too large a result, in which each element has `count` of `what`."""
        width = sum(template.size for template in self.templates.values())
        if width * count > _MOST_RESULTS:
            raise ValueError(
                f"{width:,} quantities × {count:,} {what} is more than the limit of "
                f"{_MOST_RESULTS:,}. Select fewer {what}, or use var_names= or coords=."
            )

    def evaluate(self, name: str, posterior: xr.Dataset) -> xr.DataArray:
        """Return the draws of a quantity, given those of the posterior."""
        if name in self.functions:
            return self._select(checks.call_function(name, self.functions[name], posterior))
        return self._select(posterior[name])

    def _select(self, array: xr.DataArray) -> xr.DataArray:
        coords = {dim: labels for dim, labels in self.coords.items() if dim in array.dims}
        return array.sel(coords).isel(self.positions) if coords or self.positions else array

    def chunks(self, names: list[str] | None = None) -> Iterator[tuple[slice, xr.Dataset]]:
        """Yield positions with their part of the posterior: all of it, if it is in memory.

        `names` are the variables that are needed, by default all.
        """
        draws = self.draws
        if not draws.is_lazy:
            yield slice(0, draws.size), draws.posterior
            return
        posterior = draws.posterior if names is None else draws.posterior[names]
        sampled = checks.sampled_variables(posterior)
        for positions, values in draws.blocks(sampled):
            chain, first = divmod(positions.start, draws.length)
            part = posterior.isel(chain=[chain], draw=slice(first, first + count_draws(values)))
            loaded = {name: (part[name].dims, values[name][None]) for name in sampled}
            yield positions, part.assign(loaded).compute()

    def columns(self) -> dict[str, Columns]:
        """Return all draws of every quantity."""
        if not self.draws.is_lazy:
            return {name: Columns.of(array.values) for name, array in self._arrays.items()}
        return self.tabulate(self.names, self.chunks(None if self.functions else self.variables))

    def tabulate(
        self, names: Sequence[str], chunks: Iterator[tuple[slice, xr.Dataset]]
    ) -> dict[str, Columns]:
        """Evaluate some quantities on each chunk of a posterior."""
        tables = self.empty_columns(names)
        for positions, chunk in chunks:
            for name, table in tables.items():
                table.write(positions, flatten(self.evaluate(name, chunk)))
        return tables

    def empty_columns(self, names: Sequence[str], copies: int = 1) -> dict[str, Columns]:
        """Return a table per quantity. They go on disk if `copies` such sets would fill memory."""
        widths = {name: self.templates[name].size for name in names}
        chains, length, total = *self.draws.shape, copies * sum(widths.values())
        return {name: Columns(chains, length, width, total) for name, width in widths.items()}

    def to_dataset(self, arrays: Mapping[str, np.ndarray], **extra: Sequence) -> xr.Dataset:
        """Give arrays of shape (element, *extra) their quantities' dimensions and coordinates."""
        variables = {}
        coords: dict[Hashable, Any] = {}
        for name, values in arrays.items():
            template = self.templates[name]
            if taken := set(extra) & {name, *template.dims}:
                raise ValueError(
                    f"The result has its own {taken.pop()!r}: rename that of {name!r}."
                )
            shaped = values.reshape(template.shape + values.shape[1:])
            variables[stored_name(name)] = (*template.dims, *extra), shaped, {"label": name}
            coords |= template.coords.variables
        return xr.Dataset(variables, coords | extra)

    def at(self, name: str, values: Values, positions: np.ndarray) -> np.ndarray:
        """Compute a quantity, as (point, element), at other values of the free variables.

        Variables that the model does not know keep the values of the draws at `positions`. The
        result is NaN if the user's function or Deterministic does not accept these points.
        """
        draws, missing = self.draws, np.full((len(positions), self.templates[name].size), np.nan)
        needed = checks.sampled_variables(draws.posterior) if name in self.functions else [name]
        arrays = {variable: values[variable] for variable in needed if variable in values}
        for variable in (deterministic.name for deterministic in draws.model.deterministics):
            if variable in needed and variable not in values:
                # It has been computed at real draws, so an error here is due to the points.
                array = _attempt(compute_variable, draws.model, variable, values)
                if array is None or array.shape[1:] != draws.posterior[variable].shape[2:]:
                    return missing
                arrays[variable] = array
        arrays |= draws.at(positions, [variable for variable in needed if variable not in arrays])
        function = self.functions.get(name)
        if not (function or self.coords or self.positions):  # Then xarray would only take time.
            return arrays[name].reshape(len(positions), -1).astype(float)
        posterior = draws.with_values(arrays).posterior
        result = _attempt(function, posterior) if function else posterior[name]
        if result is None or not checks.has_every_draw(result, posterior):
            return missing
        result = self._select(result.transpose(*SAMPLE_DIMS, ...))
        return result.values.reshape(len(positions), -1).astype(float)

    def can_vary(self, name: str) -> np.ndarray:
        """Tell which elements may take other values than the draws show."""
        draws, size = self.draws, self.templates[name].size
        is_unknown = name not in (*self.functions, *draws.model.named_vars)
        if self._arrays[name].dtype.kind != "f" or is_unknown:
            return np.ones(size, bool)
        if name in draws.free:
            return np.zeros(size, bool)  # `sampler_reason` reports one that never moved.
        if name not in self._can_vary:
            self._can_vary[name] = checks.varies_beyond_draws(draws, name, partial(self.at, name))
        return self._can_vary[name]

    def label_reasons(self) -> dict[str, Reason]:
        """Return the quantities that depend on labels that cannot be relied on, with the reason."""
        labeling, unreliable = self.draws.labeling, self.draws.labeling.reasons
        reasons = {name: unreliable[name] for name in self.variables if name in unreliable}
        if unreliable and self.functions:
            # A function depends on the labels if shuffling them changes its values.
            _, chunk = next(self.chunks())
            sizes = {dim: chunk.sizes[dim] for dim in SAMPLE_DIMS}
            shuffled = labeling.shuffled_posterior(np.random.default_rng(0))
            shuffled = shuffled.sel(self.draws.selection).head(sizes).compute()
            for name in self.functions:
                if not checks.are_close(self.evaluate(name, chunk), self.evaluate(name, shuffled)):
                    reasons[name] = next(iter(unreliable.values()))
        return reasons


def select_variables(
    draws: Draws, var_names: VarNames, filter_vars: Filter, functions: Functions
) -> list[str]:
    """Select numeric variables as ArviZ does. Internal ones count only when they are named."""
    wanted = None if var_names is None else [n for n in as_names(var_names) if n not in functions]
    if wanted == []:
        return []
    arrays = draws.posterior.variables
    internal = {*transformed_names(draws.model).values(), *internal_variables(draws.model)}
    hidden = internal - set(wanted or ())
    visible = [
        name
        for name in checks.sampled_variables(draws.posterior)
        if name not in hidden and arrays[name].dtype.kind in "biuf" and arrays[name].size
    ]
    return selected_names(visible, wanted, filter_vars)


def _attempt(function: Callable, *arguments: Any) -> Any:
    """Run a user's function or graph at unusual points, and return None if it refuses them."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        try:
            return function(*arguments)
        except _DOMAIN_ERRORS:
            return None


def _templates(arrays: Mapping[str, xr.DataArray]) -> dict[str, xr.DataArray]:
    """Drop the draws, and the scalar coordinates that a selection such as `isel` leaves behind.

    A dimension that an earlier quantity has with other labels, as after `diff`, gets a new name.
    """
    templates = {}
    seen: dict[Hashable, pd.Index] = {}
    for name, array in arrays.items():
        dims, coords = [], {}
        for dim in array.dims[2:]:
            labels = array.get_index(dim)
            is_shared = seen.setdefault(dim, labels).equals(labels)
            dims.append(dim if is_shared else f"{stored_name(name)}_{dim}")
            if dim in array.coords:
                coords[dims[-1]] = labels.values if labels.nlevels == 1 else list(map(str, labels))
        templates[name] = xr.DataArray(np.broadcast_to(0.0, array.shape[2:]), coords, dims, name)
    return templates
