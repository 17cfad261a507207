"""Put a report together: a range for each hyperparameter, the checks of the priors, the notes."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pymc_nefsens.analysis import verdicts
from pymc_nefsens.analysis.display import abridge, left_out_notes
from pymc_nefsens.analysis.estimators.reweighting.samples import ImportanceSampler
from pymc_nefsens.analysis.estimators.unvisited_derivatives import explore_beyond_draws
from pymc_nefsens.analysis.hyperparameters.discovery.find import NAME_IT
from pymc_nefsens.analysis.hyperparameters.perturbation import HyperparameterPerturbation
from pymc_nefsens.analysis.hyperparameters.priors.conflict import PriorCheck, check_priors
from pymc_nefsens.analysis.mismatch import MismatchWarning, mismatch
from pymc_nefsens.analysis.report.ends import METHODS
from pymc_nefsens.analysis.report.ranges import Range, find_range
from pymc_nefsens.analysis.report.sentences import describe_report
from pymc_nefsens.analysis.report.table import COLUMNS, Report
from pymc_nefsens.analysis.report.trials import Refit, Trials
from pymc_nefsens.analysis.report.watchlist import Watchlist
from pymc_nefsens.core.adapters.bambi import prior_variable
from pymc_nefsens.core.graph.variables import unknown_variables
from pymc_nefsens.core.reasons import Reason, join_reasons

_SHOWN_NAMES = 5


def make_report(
    watchlist: Watchlist,
    perturbation: HyperparameterPerturbation,
    steps: Mapping[str, float],
    left_out: Mapping[str, Reason],
    skipped: Sequence[str],
    refit: Refit | None,
) -> Report:
    """Return the result of `nef.report`. `skipped` are the variables that it does not watch."""
    draws = watchlist.quantities.draws
    rows = {name: COLUMNS | {"value": value} for name, value in perturbation.present.items()}
    notes: list[str] = []
    noisy: list[str] = []
    checks: dict[str, PriorCheck] = {}
    if fatal := mismatch(draws):
        warnings.warn(f"There are no ranges, because {fatal}.", MismatchWarning, stacklevel=3)
    if fatal := fatal or _nothing_to_watch(watchlist):
        for row in rows.values():
            row |= {"verdict": verdicts.UNRELIABLE, "reason": fatal}
    else:
        trials = Trials(watchlist, ImportanceSampler(watchlist.quantities, perturbation), refit)
        judge = _Judge(trials, perturbation)
        checks = check_priors(draws, filter(None, map(perturbation.variable, rows)))
        for name, row in rows.items():
            if check := checks.get(perturbation.variable(name) or ""):
                row |= {"prior_share": check.share, "worth": check.worth}
                row |= {"conflict": check.conflict, "remark": check.remark}
            row |= judge.columns(name, find_range(trials, perturbation, name, steps))
        notes = _range_notes(rows, perturbation)
        noisy = list(
            dict.fromkeys(map(watchlist.label, np.flatnonzero(trials.noise.is_noisy).tolist()))
        )

    table = pd.DataFrame.from_dict(rows, "index").rename_axis("hyperparameter")
    moves = (table[f"{end}_distance"].where(table[f"{end}_moved"]) for end in ("lower", "upper"))
    table = table.iloc[
        np.lexsort([np.fmin(*moves), table["verdict"].map(verdicts.REPORT_VERDICTS.index)])
    ]
    if skipped:
        notes.append(f"Not watched unless named in var_names: {abridge(skipped, _SHOWN_NAMES)}.")
    notes += [f"Not watched: {reason}." for reason in _grouped(watchlist.unwatched)]
    # What can be named, such as an offset's prior, is structure and not a choice.
    not_varied = {name: reason for name, reason in left_out.items() if NAME_IT not in reason}
    if optional := [name for name in left_out if name not in not_varied]:
        names = abridge(optional, _SHOWN_NAMES)
        notes.append(f"Not varied unless named in hyperparameters: {names}.")
    notes += left_out_notes(not_varied)
    if draws.caveat:
        notes.append(f"{draws.caveat[0].upper()}{draws.caveat[1:]}.")
    report = Report(table)
    text = describe_report(
        table, watchlist, _by_usual_name(draws.model, checks), list(not_varied), noisy
    )
    report.attrs = {"notes": notes, "text": text, "threshold": watchlist.threshold}
    return report


def _by_usual_name(model: pm.Model, checks: Mapping[str, PriorCheck]) -> dict[str, PriorCheck]:
    """Call the prior of Bambi's centred intercept that of the intercept, as its users do."""
    usual = {prior_variable(model, name): name for name in model.named_vars}
    return {
        usual[name]: check._replace(element=check.element.replace(name, usual[name], 1))
        for name, check in checks.items()
    }


def _nothing_to_watch(watchlist: Watchlist) -> Reason:
    if watchlist.names:
        return ""
    if not watchlist.unwatched:
        raise ValueError("There is nothing to watch: every selected quantity is a constant.")
    return _grouped(watchlist.unwatched)[0]


def _grouped(reasons: Mapping[str, Reason]) -> list[Reason]:
    """Give each reason once, with the elements that it applies to."""
    labels = defaultdict(list)
    for label, reason in reasons.items():
        labels[reason].append(label)
    return [f"for {abridge(names, _SHOWN_NAMES)}, {reason}" for reason, names in labels.items()]


class _Judge:
    """Turns ranges into rows, allowing for whatever makes the draws unreliable."""

    def __init__(self, trials: Trials, perturbation: HyperparameterPerturbation) -> None:
        self.trials, self.watchlist, self.perturbation = trials, trials.watchlist, perturbation
        draws = self.draws = trials.sampler.draws
        self.sampler_reason = verdicts.sampler_reason(draws)
        unvisited = explore_beyond_draws(draws)
        if unvisited and unvisited.shares.sum() > verdicts.LARGEST_UNVISITED_SHARE:
            self.sampler_reason = self.sampler_reason or verdicts.UNVISITED_MASS
        self.unknown = unknown_variables(draws.model, self.watchlist.quantities.variables)
        self.borderline = trials.noise.borderline_decisions()

    def columns(self, name: str, found: Range) -> dict[str, Any]:
        (below, above), figure = found.ends, found.first_move[1]
        quantity = "" if figure is None else self.watchlist.label(figure)
        verdict, reason = found.judge()
        if self.borderline and (verdict != verdicts.SENSITIVE or quantity in self.borderline):
            verdict = verdicts.UNDECIDED
            reason = (
                f"the level of {self.borderline[0]} lies within its Monte Carlo error. Draw more"
            )
        elif verdict == verdicts.UNDECIDED and reason != verdicts.NO_STEP:
            model = self.draws.model
            can_refit = not self.trials.refit and (model.observed_RVs or model.potentials)
            reason += ". refit=True samples again there" if can_refit else ""
        if doubt := self._why_unreliable(name, quantity if verdict == verdicts.SENSITIVE else None):
            verdict, reason = verdicts.UNRELIABLE, doubt
        return {
            "lower": below.value,
            "upper": above.value,
            "quantity": quantity,
            "figure": "" if figure is None else str(self.watchlist.records["kind"][figure]),
            "verdict": verdict,
            "reason": reason,
            "lower_moved": below.figure is not None,
            "upper_moved": above.figure is not None,
            "lower_distance": found.distances[0],
            "upper_distance": found.distances[1],
            "method": max(below.method, above.method, key=METHODS.index),
        }

    def _why_unreliable(self, name: str, mover: str | None) -> Reason:
        """Look at the `mover` that shows a sensitivity, or else at every watched quantity."""
        reasons = self.watchlist.unreliable
        if mover is not None:
            reasons = {mover: reasons[mover]} if mover in reasons else {}
        elif self.perturbation.entered_deterministics(name):
            reasons = dict.fromkeys(self.unknown, verdicts.UNKNOWN_ORIGIN) | reasons
        return join_reasons(self.sampler_reason, *_grouped(reasons)[:1]).item()


def _range_notes(
    rows: Mapping[str, Mapping[str, Any]], perturbation: HyperparameterPerturbation
) -> list[str]:
    notes = []
    if not all(row["lower_moved"] and row["upper_moved"] for row in rows.values()):
        notes.append("≤ and ≥ mark the furthest value that was checked: nothing had moved there.")
    if weights := [name for name in rows if perturbation.is_potential_weight(name)]:
        notes.append(
            f"Weights that multiply a Potential: {abridge(weights, _SHOWN_NAMES)}. Ignore that of "
            "one which is a likelihood."
        )
    return notes
