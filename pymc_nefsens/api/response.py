"""The numbers that `plot_response` draws."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from arviz_base import rcParams

from pymc_nefsens.analysis.elements import select_element, select_elements
from pymc_nefsens.analysis.estimators.reweighting.figures import FIGURES
from pymc_nefsens.analysis.estimators.reweighting.reweighter import Reweighter
from pymc_nefsens.analysis.hyperparameters.selection import select_to_set
from pymc_nefsens.analysis.response import Response, estimate_response
from pymc_nefsens.analysis.reweighting import ReweightingWarning
from pymc_nefsens.analysis.tipping import find_tipping_point
from pymc_nefsens.analysis.verdicts import UNRELIABLE
from pymc_nefsens.api.prepare import prepare
from pymc_nefsens.core.inputs import finite_numbers
from pymc_nefsens.core.names import Functions


def compute_response(
    idata: xr.DataTree,
    model: pm.Model,
    names: Sequence[str],
    hyperparameter: str,
    functions: Functions | None,
    coords: Mapping[str, Any] | None,
    values: Any,
    target: float | None,
    interval: bool,
    log_scale: bool | None,
) -> Response:
    """Return the curves, and warn if any is unreliable. The arguments are `plot_response`'s."""
    if values is not None:
        values = finite_numbers(values, "values").ravel()
        if not values.size:
            raise ValueError("values is empty. Leave it out to have a range chosen.")
    if target is not None and (len(names) != 1 or coords):
        raise ValueError("target needs one quantity, such as 'mu[1]', and no coords.")
    perturbation = select_to_set(model, [hyperparameter])
    draws = prepare(idata, perturbation.model, coords)
    selected, elements = select_elements(draws, names, functions or {}, coords or {})
    max_panels = rcParams["plot.max_subplots"] or np.inf
    if not 0 < len(elements) <= max_panels:
        raise ValueError(
            f"{list(names)} selects {len(elements):,} quantities, but 1 to {max_panels} fit as "
            "panels (rcParams['plot.max_subplots']). Name single elements, or use coords=."
        )
    groups, tipping = ["estimate", "lower", "upper"] if interval else ["estimate"], np.nan
    if target is not None:
        single, label = select_element(draws, names[0], functions)
        tipping = _nearest_tipping_point(Reweighter(single, perturbation), label, target, groups)
    reweighter = Reweighter(selected, perturbation)
    response = estimate_response(reweighter, elements, values, tipping, groups, log_scale)
    if reason := next(filter(None, response.reasons), None):
        warnings.warn(f"What is marked {UNRELIABLE}: {reason}.", ReweightingWarning, stacklevel=3)
    return response


def _nearest_tipping_point(
    reweighter: Reweighter, label: str, target: float, groups: Sequence[str]
) -> float:
    """Return the nearest value at which any of the curves reaches the target, or else NaN."""
    with warnings.catch_warnings(action="ignore", category=ReweightingWarning):
        points = [find_tipping_point(reweighter, label, target, {}, FIGURES[g]) for g in groups]
    found = [point for point in points if point.found]
    return min(found, key=lambda p: abs(p.value - p.current)).value if found else np.nan
