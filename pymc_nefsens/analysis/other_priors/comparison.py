"""The result of `nef.reweight` as a table, with each setting beside the present prior."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from pymc_nefsens.analysis.display import AnnotatedFrame, abridge, format_with_error, round_to_error
from pymc_nefsens.analysis.estimators.reweighting.figures import FIGURES, error_group
from pymc_nefsens.analysis.verdicts import Z_95
from pymc_nefsens.core.names import labeled_elements
from pymc_nefsens.core.reasons import join_reasons

PRESENT = "(present)"
_SHOWN_SETTINGS = 8
_KEY = (
    "lower and upper are the ends of the central 95% interval, mcse is the mean's error, and shift "
    "is the largest clear move of the mean or of an end, in present posterior sd."
)


def compare(
    result: xr.DataTree, names: list[str], selection: Mapping[str, Any], is_rounded: bool
) -> AnnotatedFrame:
    """Tabulate the quantities `names`, with those that move furthest first.

    An earlier release saved only the means, and none under the present prior.
    """
    labels = setting_labels(result)
    chosen = labels.sel({d: c for d, c in selection.items() if d == "setting"})
    has_present = "present" in result.children

    def select(path: str) -> xr.Dataset:
        dataset = result[path].to_dataset()
        return dataset.sel({d: c for d, c in selection.items() if d in dataset.dims})

    def read(group: str) -> np.ndarray:
        """Return a group as (element, setting)."""
        parts = [select(f"present/{group}"), select(group)] if has_present else [select(group)]
        widths = [part.sizes.get("setting", 1) for part in parts]
        return np.hstack(
            [
                np.vstack([part.variables[name].values.reshape(-1, width) for name in names])
                for part, width in zip(parts, widths, strict=True)
            ]
        )

    if not chosen.size:
        raise ValueError("coords selects no setting.")
    figures = {g: (read(g), read(error_group(g))) for g in FIGURES if g in result.children}
    columns = {}
    for group, (values, errors) in figures.items():
        name = "mean" if group == "estimate" else group
        columns[name] = round_to_error(values, errors) if is_rounded else values
        if group == "estimate" or not is_rounded:
            columns[error_group(group)] = round_to_error(errors, errors) if is_rounded else errors
    reasons = [read(g).astype(object) for g in ("reason", "spread_reason") if g in result.children]
    estimates = select("estimate").isel(setting=0)
    elements = np.array([e for name in names for e in labeled_elements(estimates[name])], object)
    order = np.arange(len(elements))
    if has_present:
        shift = _largest_shift(*np.array(list(figures.values())).swapaxes(0, 1))
        columns["shift"] = shift.round(2) + 0.0 if is_rounded else shift
        order = np.argsort(-np.nan_to_num(np.abs(shift), nan=-1).max(1), kind="stable")
    if has_present and not is_rounded:
        columns["spread_reason"] = reasons[1]
    columns["reason"] = join_reasons(*reasons)
    levels = [elements[order], [PRESENT] * has_present + chosen.values.tolist()]
    index = pd.MultiIndex.from_product(levels, names=["quantity", "setting"])
    table = AnnotatedFrame({name: array[order].ravel() for name, array in columns.items()}, index)
    table.attrs["notes"] = _notes(result, chosen) + [_KEY] * has_present
    return table


def _largest_shift(values: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Return the signed move from the first setting, in the spread that verdicts use.

    The arguments have the axes (figure, element, setting), with the figures of `FIGURES`.
    """
    mean, sd, lower, upper = values[..., :1]
    spread = np.fmin(sd, np.where(upper > lower, (upper - lower) / 3.92, np.nan))
    figures, errors = values[[0, 2, 3]], errors[[0, 2, 3]]
    with np.errstate(all="ignore"):
        moves = figures - figures[..., :1]
        # Among many noisy ends one always seems to move, so each move counts less its error.
        sizes = np.nan_to_num(np.abs(moves) - Z_95 * errors, nan=-np.inf)
        move = np.take_along_axis(moves, sizes.argmax(0)[None], 0)[0]
        # As in the verdicts, the probability of an event moves on the probit scale.
        is_event = np.isin(lower, [0, 1]) & np.isin(upper, [0, 1]) & (abs(mean - 0.5) <= 0.5)
        probits = special.ndtri(figures[0])
        shift = np.where(is_event, probits - probits[:, :1], move / spread)
        shift[np.abs(np.where(is_event, moves[0], move)) <= 1e-12 * np.abs(figures[0])] = 0
    shift[:, 0] = np.nan
    return shift


def _descriptions(result: xr.DataTree) -> list[str]:
    """Write what each setting sets."""
    parts: list[list[str]] = [[] for _ in range(result["settings"].sizes["setting"])]
    for stored, values in result["settings"].to_dataset().items():
        name = values.attrs.get("label", stored)
        for part, value in zip(parts, values.values.tolist(), strict=True):
            if isinstance(value, str):
                part += [f"{name} ~ {value}"] if value else []
            elif not np.isnan(value):
                part.append(f"{name}={value:.6g}")
    return [", ".join(part) for part in parts]


def setting_labels(result: xr.DataTree) -> xr.DataArray:
    """Return a distinct label for each setting: its name, or else what it sets."""
    index = np.asarray(result["settings"]["setting"])
    labels = index.tolist() if index.dtype.kind in "OUT" else _descriptions(result)
    if len({PRESENT, *labels}) <= len(labels):
        labels = [f"{position}: {label}" for position, label in enumerate(labels)]
    return xr.DataArray(labels, {"setting": index})


def _notes(result: xr.DataTree, chosen: xr.DataArray) -> list[str]:
    described = xr.DataArray(_descriptions(result), {"setting": result["settings"]["setting"]})
    diagnostics = result["diagnostics"].to_dataset().assign(described=described)
    diagnostics, notes = diagnostics.sel(setting=chosen["setting"].values), []
    for i, label in enumerate(chosen.values.tolist()[:_SHOWN_SETTINGS]):
        own = diagnostics.isel(setting=i)
        facts = [] if label.endswith(text := own["described"].item()) else [text]
        if np.isfinite(ratio := float(own.get("log_evidence_ratio", np.nan))):
            error = own["log_evidence_ratio_mcse"].item()
            facts.append(f"log evidence ratio {format_with_error(ratio, error)}")
        if facts:
            notes.append(f"{label}: {'; '.join(facts)}.")
    if refitted := chosen.values[diagnostics["refitted"].values.astype(bool)].tolist():
        notes.append(f"Refitted: {abridge(refitted, _SHOWN_SETTINGS)}.")
    return notes
