"""Posterior estimates under other priors: by reweighting, or from a refit where that fails."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr
from pytensor.graph import Variable

from pymc_nefsens.analysis.estimators.columns import Columns
from pymc_nefsens.analysis.estimators.reweighting.figures import (
    FIGURES,
    Figure,
    Figures,
    error_group,
)
from pymc_nefsens.analysis.estimators.reweighting.reweighter import (
    ByQuantity,
    Estimates,
    Reweighter,
    check_tables,
    estimate_figures,
)
from pymc_nefsens.analysis.mismatch import MismatchWarning
from pymc_nefsens.analysis.perturbation import Setting, describe
from pymc_nefsens.analysis.quantities import Quantities
from pymc_nefsens.analysis.summary import FORMAT_VERSION
from pymc_nefsens.analysis.verdicts import UNKNOWN_ORIGIN
from pymc_nefsens.core.graph.printing import describe_distribution
from pymc_nefsens.core.names import stored_name
from pymc_nefsens.core.reasons import Reason, join_reasons

_SHOWN_LINES = 5
_INCOMPLETE = "the weights give no sd or no end of an interval for some quantity"


class ReweightingWarning(UserWarning):
    """Some estimates under other priors are missing, or come from unreliable draws."""


def estimate_settings(
    reweighter: Reweighter,
    settings: list[Setting],
    refit: Callable[[Sequence[Setting]], Iterable[Quantities | Reason]] | None = None,
    names: Sequence[str] | None = None,
    groups: Sequence[str] = tuple(FIGURES),
) -> xr.DataTree:
    """Return the result of `nef.reweight` for any perturbation.

    `refit` takes the settings at which reweighting failed, and samples them. `names` label the
    settings. `groups` are the figures to estimate, of which the mean comes first.
    """
    quantities, figures = reweighter.quantities, [FIGURES[group] for group in groups]
    quantities.require_room(len(settings), "settings")
    results = [_reweight(reweighter, setting, figures) for setting in settings]
    if reweighter.mismatch:
        # Refitting a model that did not give the draws would answer another question.
        message = f"There are no estimates, because {reweighter.mismatch}."
        warnings.warn(message, MismatchWarning, stacklevel=3)
        present = Estimates(reason=reweighter.mismatch)
        return _to_tree(quantities, groups, present, settings, names, results)

    present = _unweighted(quantities, reweighter.tables, figures, reweighter.element_reasons)
    failed = [i for i, result in enumerate(results) if result.reason or _lacks(result, present)]
    if refit and failed:
        for i, refitted in zip(failed, refit([settings[i] for i in failed]), strict=True):
            results[i] = _after_refit(results[i], refitted, figures)
    model = reweighter.perturbation.model
    has_data = bool(model.observed_RVs or model.potentials)
    _warn(names or list(map(describe, settings)), results, suggest_refit=has_data and not refit)
    return _to_tree(quantities, groups, present, settings, names, results)


def _reweight(reweighter: Reweighter, setting: Setting, figures: Sequence[Figure]) -> Estimates:
    """Reweight, and withhold what is not known to be right."""
    result = reweighter.at(setting, figures)
    if result.reason:
        return result
    # The setting may act on these in an unknown way.
    for name in reweighter.unknown_variables:
        del result.figures[name]
        reasons = reweighter.element_reasons[name]
        result.element_reasons[name] = join_reasons(UNKNOWN_ORIGIN, reasons)
    if not reweighter.perturbation.keeps_normalization(reweighter.draws, setting):
        result.log_mean_ratio = np.nan, np.nan
    return result


def _unweighted(
    quantities: Quantities,
    tables: Mapping[str, Columns],
    figures: Sequence[Figure],
    reasons: ByQuantity,
) -> Estimates:
    weights = np.full(quantities.draws.shape, 1 / quantities.draws.size)
    return Estimates(estimate_figures(quantities, tables, weights, figures), reasons)


def _lacks(result: Estimates, present: Estimates) -> bool:
    """Tell whether the weights withheld a figure that plain draws give, so that a refit may."""
    return any(
        ((found.withheld != "") & (present.figures[name].withheld == "")).any()
        for name, found in result.figures.items()
    )


def _after_refit(
    old: Estimates, refitted: Quantities | Reason, figures: Sequence[Figure]
) -> Estimates:
    if isinstance(refitted, str):
        return replace(old, reason=f"{old.reason}, and {refitted}") if old.reason else old
    tables = refitted.columns()
    new = _unweighted(refitted, tables, figures, check_tables(refitted, tables))
    # The diagnostics stay those of the weights, which say why there was a refit.
    return replace(new, pareto_k=old.pareto_k, ess=old.ess, reason=old.reason or _INCOMPLETE)


def _warn(labels: Sequence[str], results: list[Estimates], suggest_refit: bool) -> None:
    lines = [
        f"No estimate at {label}: {result.reason}."
        for label, result in zip(labels, results, strict=True)
        if result.reason and not result.figures
    ]
    if len(lines) > _SHOWN_LINES:
        lines[_SHOWN_LINES:] = [f"Nor at {len(lines) - _SHOWN_LINES} more settings."]
    if lines and suggest_refit:
        lines.append("refit=True samples again there.")
    unreliable = {
        name: f"{name} is unreliable: {reason}."
        for result in results
        for name, reasons in result.element_reasons.items()
        for reason in filter(None, reasons)
    }
    lines += list(unreliable.values())[:_SHOWN_LINES]
    if lines:
        warnings.warn("\n".join(lines), ReweightingWarning, stacklevel=4)


def _to_tree(
    quantities: Quantities,
    groups: Sequence[str],
    present: Estimates,
    settings: list[Setting],
    names: Sequence[str] | None,
    results: list[Estimates],
) -> xr.DataTree:
    index = {"setting": names or range(len(settings))}
    diagnostics = {
        "pareto_k": [r.pareto_k for r in results],
        "ess": [r.ess for r in results],
        "log_evidence_ratio": [r.log_mean_ratio[0] for r in results],
        "log_evidence_ratio_mcse": [r.log_mean_ratio[1] for r in results],
        "moment_matched": [r.is_moment_matched and not r.reason for r in results],
        "refitted": [bool(r.reason and r.figures) for r in results],
        "message": [r.reason for r in results],
    }
    values = {
        stored_name(name): ("setting", _stored_values(name, settings), {"label": name})
        for name in dict.fromkeys(name for setting in settings for name in setting)
    }
    datasets = {
        group: quantities.to_dataset(arrays, **index)
        for group, arrays in _stack(quantities, groups, results).items()
    }
    datasets["diagnostics"] = xr.Dataset({n: ("setting", v) for n, v in diagnostics.items()}, index)
    datasets["settings"] = xr.Dataset(values, index)
    for group, arrays in _stack(quantities, groups, [present]).items():
        datasets[f"present/{group}"] = quantities.to_dataset(
            {n: a[:, 0] for n, a in arrays.items()}
        )
    tree = xr.DataTree.from_dict(datasets)
    tree.attrs = {"format_version": FORMAT_VERSION}
    if quantities.draws.caveat:
        tree.attrs["caveat"] = quantities.draws.caveat
    return tree


def _stack(
    quantities: Quantities, groups: Sequence[str], results: list[Estimates]
) -> dict[str, ByQuantity]:
    """Return each group's arrays, with the axes (element, setting)."""
    stacked: dict[str, ByQuantity] = defaultdict(dict)
    failures = np.array(["" if r.figures else r.reason for r in results], object)
    for name, template in quantities.templates.items():
        shape = len(groups), template.size
        blank = np.full(shape, "", object)
        missing = Figures(np.full(shape, np.nan), np.full(shape, np.nan), blank)
        found = zip(*(r.figures.get(name, missing) for r in results), strict=True)
        values, errors, withheld = (np.stack(arrays, -1) for arrays in found)
        for group, value, error in zip(groups, values, errors, strict=True):
            stacked[group][name], stacked[error_group(group)][name] = value, error
        reasons = np.stack([r.element_reasons.get(name, blank[0]) for r in results], -1)
        stacked["reason"][name] = join_reasons(failures, reasons)
        stacked["spread_reason"][name] = join_reasons(*withheld)
    return stacked


def _stored_values(name: str, settings: list[Setting]) -> list:
    """Return numbers, or distributions as text, with NaN or "" where a setting has none."""
    values = [setting.get(name) for setting in settings]
    if any(isinstance(value, Variable) for value in values):
        return ["" if value is None else describe_distribution(value) for value in values]
    return [np.nan if value is None else value for value in values]
