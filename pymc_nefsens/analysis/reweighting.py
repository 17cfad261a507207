"""Posterior means under other priors: by reweighting, or from a refit where that fails."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from pymc_nefsens.analysis.estimators.reweighting.reweighter import (
    Estimates,
    Reweighter,
    check_tables,
    weighted_means,
)
from pymc_nefsens.analysis.mismatch import MismatchWarning
from pymc_nefsens.analysis.perturbation import Setting, describe
from pymc_nefsens.analysis.quantities import Quantities
from pymc_nefsens.analysis.summary import FORMAT_VERSION
from pymc_nefsens.analysis.verdicts import UNKNOWN_ORIGIN
from pymc_nefsens.core.names import stored_name
from pymc_nefsens.core.reasons import Reason, join_reasons

_SHOWN_LINES = 5


class ReweightingWarning(UserWarning):
    """Some estimates under other priors are missing, or come from unreliable draws."""


def estimate_settings(
    reweighter: Reweighter,
    settings: list[Setting],
    refit: Callable[[Sequence[Setting]], Iterable[Quantities | Reason]] | None = None,
) -> xr.DataTree:
    """Return the result of `nef.reweight` for any perturbation.

    `refit` takes the settings at which reweighting failed, and samples them.
    """
    reweighter.quantities.require_room(len(settings), "settings")
    results = [_reweight(reweighter, setting) for setting in settings]
    if reweighter.mismatch:
        # Refitting a model that did not give the draws would answer another question.
        message = f"There are no estimates, because {reweighter.mismatch}."
        warnings.warn(message, MismatchWarning, stacklevel=3)
        return _to_tree(reweighter.quantities, settings, results)

    model = reweighter.perturbation.model
    has_data = bool(model.observed_RVs or model.potentials)
    failed = [i for i, result in enumerate(results) if result.reason]
    if refit and failed:
        refits = map(_from_refit, refit([settings[i] for i in failed]))
        for i, new in zip(failed, refits, strict=True):
            # The diagnostics stay those of the weights, which say why there was a refit.
            old = results[i]
            reason = f"{old.reason}, and {new.reason}" if new.reason else old.reason
            results[i] = replace(new, pareto_k=old.pareto_k, ess=old.ess, reason=reason)
    _warn(settings, results, suggest_refit=has_data and not refit)
    return _to_tree(reweighter.quantities, settings, results)


def _reweight(reweighter: Reweighter, setting: Setting) -> Estimates:
    """Reweight, and withhold the variables on which the setting may act in an unknown way."""
    result = reweighter.at(setting)
    for name in reweighter.unknown_variables:
        result.means.pop(name, None)
        result.errors.pop(name, None)
        reasons = reweighter.element_reasons[name]
        result.element_reasons[name] = join_reasons(UNKNOWN_ORIGIN, reasons)
    return result


def _from_refit(refitted: Quantities | Reason) -> Estimates:
    if isinstance(refitted, str):
        return Estimates(reason=refitted)
    tables, draws = refitted.columns(), refitted.draws
    means, errors = weighted_means(tables, np.full(draws.shape, 1 / draws.size))
    return Estimates(means, errors, check_tables(refitted, tables))


def _warn(settings: list[Setting], results: list[Estimates], suggest_refit: bool) -> None:
    lines = [
        f"No estimate at {describe(setting)}: {result.reason}."
        for setting, result in zip(settings, results, strict=True)
        if result.reason and not result.means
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
    quantities: Quantities, settings: list[Setting], results: list[Estimates]
) -> xr.DataTree:
    index = {"setting": range(len(settings))}
    means, errors, reasons = {}, {}, {}
    for name, template in quantities.templates.items():
        missing, blank = np.full(template.size, np.nan), np.full(template.size, "", object)
        means[name] = np.stack([r.means.get(name, missing) for r in results], -1)
        errors[name] = np.stack([r.errors.get(name, missing) for r in results], -1)
        reasons[name] = join_reasons(
            np.array(["" if r.means else r.reason for r in results], object),
            np.stack([r.element_reasons.get(name, blank) for r in results], -1),
        )
    diagnostics = {
        "pareto_k": [r.pareto_k for r in results],
        "ess": [r.ess for r in results],
        "refitted": [bool(r.reason and r.means) for r in results],
        "message": [r.reason for r in results],
    }
    values = {stored_name(name): [setting[name] for setting in settings] for name in settings[0]}
    groups = {
        "estimate": quantities.to_dataset(means, **index),
        "mcse": quantities.to_dataset(errors, **index),
        "reason": quantities.to_dataset(reasons, **index),
        "diagnostics": xr.Dataset({n: ("setting", v) for n, v in diagnostics.items()}, index),
        "settings": xr.Dataset({n: ("setting", v) for n, v in values.items()}, index),
    }
    tree = xr.DataTree.from_dict(groups)
    tree.attrs = {"format_version": FORMAT_VERSION}
    return tree
