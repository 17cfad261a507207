"""The curve of posterior means against one parameter of a perturbation."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from pymc_nefsens.analysis.elements import Element
from pymc_nefsens.analysis.estimators.effects import Question
from pymc_nefsens.analysis.estimators.reweighting.reweighter import Reweighter
from pymc_nefsens.analysis.estimators.reweighting.search import Probe, ProbeFunction, Probes, walk
from pymc_nefsens.analysis.perturbation import Setting
from pymc_nefsens.analysis.reweighting import ReweightingWarning, estimate_settings
from pymc_nefsens.analysis.sensitivity import estimate_sensitivity
from pymc_nefsens.analysis.verdicts import UNRELIABLE
from pymc_nefsens.core.names import stored_name

_POINTS = 25
_REACH_IN_STEPS = 3
#: How far the range goes past a point that it must show, as a share of the distance to it.
_MARGIN = 0.15
#: A logarithmic range goes no further than this factor, unless the tipping point does.
_LARGEST_FACTOR = 1000


class Response(NamedTuple):
    """The posterior means of some `elements` at increasing `values` of a parameter."""

    elements: list[Element]
    values: np.ndarray
    #: The position of the present value, and those around it at which reweighting succeeds.
    current: int
    reliable: slice
    #: These two have the axes (element, reliable value).
    estimate: np.ndarray
    mcse: np.ndarray
    #: For each element at the present value: its derivative, and why it is unreliable.
    slope: np.ndarray
    reasons: np.ndarray
    tipping_point: float
    #: The ends of the central 95% interval, if asked for, with the axes of `estimate`.
    interval: list[np.ndarray]
    #: Whether the values belong on a logarithmic axis.
    is_log: bool
    caveat: str


def estimate_response(
    reweighter: Reweighter,
    elements: list[Element],
    values: np.ndarray | None,
    tipping_point: float,
    groups: Sequence[str],
    is_log: bool | None,
) -> Response:
    """Reweight to `values`, or else over a range that includes the tipping point, unless NaN.

    `groups` names the mean, and then any ends of its interval. `is_log` is by default true of a
    scale.
    """
    if reweighter.mismatch:
        raise ValueError(f"There is no curve to draw, because {reweighter.mismatch}.")
    perturbation = reweighter.perturbation
    [(name, present)] = perturbation.present.items()

    slope, step, slope_reasons = np.full(len(elements), np.nan), np.nan, np.array("")
    if perturbation.has_derivative(name):
        sens = estimate_sensitivity(reweighter.quantities, perturbation, Question(), {}, {})
        slope, verdict, reason = (
            _rows(sens, group, elements)[:, 0] for group in ("derivative", "verdict", "reason")
        )
        step = sens["hyperparameters"]["step"].item()
        slope_reasons = np.where(verdict == UNRELIABLE, reason, "")
    probe = Probes(reweighter)
    is_positive = np.nanmin(np.r_[present, tipping_point, () if values is None else values]) > 0
    if is_log is None:
        is_log = bool(is_positive) and _is_scale(probe, present)
    elif is_log and not is_positive:
        raise ValueError(f"log_scale=True needs positive values of {name!r}.")
    if values is None:
        step = step if 0 < step < np.inf else abs(present) / 4 or 1.0
        values = (_log_range if is_log else _linear_range)(probe, present, step, tipping_point)
    values = np.union1d(values, [present])
    current = int(np.searchsorted(values, present))
    # The plot shows where estimates are missing.
    with warnings.catch_warnings(action="ignore", category=ReweightingWarning):
        settings: list[Setting] = [{name: value} for value in values.tolist()]
        result = estimate_settings(reweighter, settings, groups=groups)

    setting_reasons = np.asarray(result["diagnostics"]["message"])
    if setting_reasons[current]:
        raise ValueError(f"These draws cannot be reweighted: {setting_reasons[current]}.")
    # Pareto k is noisy, so a value that passes beyond one that failed is not trusted either.
    failed = np.flatnonzero(setting_reasons != "")
    below, above = failed[failed < current], failed[failed > current]
    reliable = slice(below.max(initial=-1) + 1, above.min(initial=len(values)))
    mcse, estimate, *interval = (_rows(result, g, elements)[:, reliable] for g in ("mcse", *groups))
    reasons = _rows(result, "reason", elements)[:, current]
    reasons = np.where(reasons == "", slope_reasons, reasons)
    curves = elements, values, current, reliable, estimate, mcse, slope, reasons
    return Response(*curves, tipping_point, interval, is_log, reweighter.draws.caveat)


def _rows(result: xr.DataTree, group: str, elements: list[Element]) -> np.ndarray:
    """Return one group of a result as (element, hyperparameter or setting)."""
    rows = []
    for template, position in elements:
        array = np.asarray(result[group][stored_name(str(template.name))])
        rows.append(array.reshape(template.size, -1)[position])
    return np.array(rows)


def _is_scale(probe: Probes, present: float) -> bool:
    """Tell whether the prior allows any positive value but no negative one, as of an sd."""
    return not probe(-present).is_valid and probe(2 * max(present, 1)).is_valid


def _log_range(probe: Probes, present: float, step: float, tipping_point: float) -> np.ndarray:
    """Do as `_linear_range` for the logarithm of the ratio to the present value."""

    def by_log(log: float) -> Probe:
        return probe(present * float(np.exp(log)))

    log_step = min(step / present, np.log(_LARGEST_FACTOR) / _REACH_IN_STEPS)
    return present * np.exp(_linear_range(by_log, 0.0, log_step, np.log(tipping_point / present)))


def _linear_range(
    probe: ProbeFunction, present: float, step: float, tipping_point: float
) -> np.ndarray:
    """Go a few steps each way, but not far past where the weights fail, nor out of the prior."""
    ends, margins = [tipping_point], [tipping_point + _MARGIN * (tipping_point - present)]
    for reach in (-_REACH_IN_STEPS * step, _REACH_IN_STEPS * step):
        # One stride, if it succeeds, must count as far enough in spite of rounding.
        end = walk(probe, present, reach, reach, farthest=abs(reach) / 1.01, coarse=True).end
        ends.append(end)
        if probe(present + reach).reason:
            # Leave room to show where there is no estimate, even if that is the whole side.
            margins.append(end + (_MARGIN * (end - present) or reach / 2))
    ends += [value for value in margins if np.isfinite(value) and probe(value).is_valid]
    return np.linspace(np.nanmin(ends), np.nanmax(ends), _POINTS)
