"""What a report watches unless it is told: the elements of the posterior that users report."""

import math
from collections.abc import Collection

import numpy as np
import pymc as pm

from pymc_nefsens.analysis.hyperparameters.discovery.offsets import (
    non_centered_offsets,
    scaled_offsets,
)
from pymc_nefsens.analysis.quantities import select_variables
from pymc_nefsens.core.adapters.bambi import internal_variables
from pymc_nefsens.core.compat.pymc.signatures import distribution_name
from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.graph.cache import per_model
from pymc_nefsens.core.graph.traversal import upstream
from pymc_nefsens.core.graph.variables import free_inputs, shapes_of
from pymc_nefsens.core.values import spaced_positions

#: Elements that agree in this many draws are then compared in all.
_TRIAL_DRAWS = 8


def default_elements(draws: Draws) -> dict[str, np.ndarray]:
    """Return a flat mask of the elements to watch, for each variable but transformed values.

    It leaves out what only the parametrisation needs, fitted values, and repeats of an element.
    """
    names = select_variables(draws, None, None, {})
    sizes = {name: draws.posterior.variables[name].size // draws.size for name in names}
    skipped = _offsets(draws.model, sizes) | _packed_factors(draws.model, names)
    skipped |= internal_variables(draws.model)
    skipped |= _fitted_values(draws, sizes, skipped)
    # Of equal elements, the one that the model defines first is kept.
    ordered = dict.fromkeys([*draws.model.named_vars, *names])
    masks = _first_occurrences(draws, [n for n in ordered if n in sizes and n not in skipped])
    return {name: masks.get(name, np.zeros(size, bool)) for name, size in sizes.items()}


def _offsets(model: pm.Model, sizes: dict[str, int]) -> set[str]:
    """Return the plain offsets, and any others whose scaled version is stored."""
    plain, scaled = _read_offsets(model)
    return plain | {
        name
        for name, deterministics in scaled.items()
        if name in sizes and sizes[name] in map(sizes.get, deterministics)
    }


@per_model
def _read_offsets(model: pm.Model) -> tuple[set[str], dict[str, list[str]]]:
    return non_centered_offsets(model), scaled_offsets(model)


def _packed_factors(model: pm.Model, stored: Collection[str]) -> set[str]:
    """Return the Cholesky factors whose sds and correlations are stored too."""
    return {
        rv.name
        for rv in model.free_RVs
        if distribution_name(rv.owner.op) == "LKJCholeskyCov"
        and all(f"{rv.name}_{part}" in stored for part in ("stds", "corr"))
    }


def _fitted_values(draws: Draws, sizes: dict[str, int], skipped: set[str]) -> set[str]:
    """Return the Deterministics with a value per observation that fewer, watched parameters give.

    So the effects of a meta-analysis stay, and a Gaussian process that is built from offsets.
    """
    model, fitted = draws.model, set()
    data = shapes_of(model, *(model.rvs_to_values[rv] for rv in model.observed_RVs))
    stored = {model[name] for name in sizes if name in model.named_vars}
    for variable in model.deterministics:
        if variable not in stored or draws.posterior.variables[variable.name].shape[2:] not in data:
            continue
        free = [model[name] for name in free_inputs(model, [variable])]
        parameters = sum(map(math.prod, shapes_of(model, *free)))
        inputs = upstream([variable], stored - {variable}) & stored
        if parameters < sizes[variable.name] and skipped.isdisjoint(v.name for v in inputs):
            fitted.add(variable.name)
    return fitted


def _first_occurrences(draws: Draws, names: list[str]) -> dict[str, np.ndarray]:
    """Mark the elements that do not equal an earlier one in every draw, up to rounding."""
    if not names:
        return {}
    trial = draws.at(spaced_positions(draws.size, _TRIAL_DRAWS), names)
    tables = [array.reshape(len(array), -1) for array in trial.values()]
    sizes = [table.shape[1] for table in tables]
    mantissas, exponents = np.frexp(np.hstack(tables, dtype=float))
    keys = np.ldexp(mantissas.round(4), exponents).T
    seen: dict[bytes, int] = {}
    firsts = np.array([seen.setdefault(key.tobytes(), i) for i, key in enumerate(keys)])
    is_repeat = firsts != np.arange(len(firsts))

    if (repeats := np.flatnonzero(is_repeat)).size:
        owners = np.repeat(np.arange(len(names)), sizes)
        involved = np.unique(owners[np.union1d(repeats, firsts[repeats])])
        columns = np.isin(owners, involved).cumsum() - 1
        is_single = any(tables[i].dtype == np.float32 for i in involved)
        rounding = 16 * np.finfo(np.float32 if is_single else float).eps
        for _, values in draws.blocks([names[i] for i in involved], 4 * len(repeats)):
            arrays = [values[names[i]].reshape(-1, sizes[i]) for i in involved]
            table = np.hstack(arrays, dtype=float)
            pair = table[:, columns[repeats]], table[:, columns[firsts[repeats]]]
            is_repeat[repeats] &= np.isclose(*pair, rtol=rounding, atol=0).all(0)
    return dict(zip(names, np.split(~is_repeat, np.cumsum(sizes)[:-1]), strict=True))
