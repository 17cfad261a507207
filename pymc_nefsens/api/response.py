"""The numbers that `plot_response` draws."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from arviz_base import rcParams

from pymc_nefsens.analysis.elements import select_element, select_elements
from pymc_nefsens.analysis.estimators.reweighting.reweighter import Reweighter
from pymc_nefsens.analysis.hyperparameters.perturbation import select_to_set
from pymc_nefsens.analysis.response import Response, estimate_response
from pymc_nefsens.analysis.reweighting import ReweightingWarning
from pymc_nefsens.analysis.tipping import find_tipping_point
from pymc_nefsens.analysis.verdicts import UNRELIABLE
from pymc_nefsens.api.prepare import prepare
from pymc_nefsens.core.inputs import finite_numbers
from pymc_nefsens.core.names import Functions
from pymc_nefsens.core.reading import read_model


def compute_response(
    idata: xr.DataTree,
    model: pm.Model | None,
    names: Sequence[str],
    hyperparameter: str,
    functions: Functions | None,
    coords: Mapping[str, Any] | None,
    values: Any,
    target: float | None,
) -> Response:
    """Return the curves, and warn if any is unreliable. The arguments are `plot_response`'s."""
    if values is not None:
        values = finite_numbers(values, "values").ravel()
        if not values.size:
            raise ValueError("values is empty. Leave it out to have a range chosen.")
    if target is not None and (len(names) != 1 or coords):
        raise ValueError("target needs one quantity, such as 'mu[1]', and no coords.")
    perturbation = select_to_set(read_model(model), [hyperparameter])
    draws = prepare(idata, perturbation.model, coords)
    selected, elements = select_elements(draws, names, functions or {}, coords or {})
    max_panels = rcParams["plot.max_subplots"] or np.inf
    if not 0 < len(elements) <= max_panels:
        raise ValueError(
            f"{list(names)} selects {len(elements):,} quantities, but 1 to {max_panels} fit as "
            "panels (rcParams['plot.max_subplots']). Name single elements, or use coords=."
        )
    tipping = np.nan
    if target is not None:
        single, label = select_element(draws, names[0], functions)
        with warnings.catch_warnings(action="ignore", category=ReweightingWarning):
            tipping = find_tipping_point(Reweighter(single, perturbation), label, target, {}).value
    response = estimate_response(Reweighter(selected, perturbation), elements, values, tipping)
    if reason := next(filter(None, response.reasons), None):
        warnings.warn(f"What is marked {UNRELIABLE}: {reason}.", ReweightingWarning, stacklevel=3)
    return response
