"""What a report found, in sentences that could go into a paper."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from pymc_nefsens.analysis import verdicts
from pymc_nefsens.analysis.hyperparameters.priors.conflict import PriorCheck
from pymc_nefsens.analysis.report.ends import MOMENT_MATCHING, REFITS
from pymc_nefsens.analysis.report.records import DECISION, LOWER_END, MEAN_KIND, UPPER_END
from pymc_nefsens.analysis.report.table import format_end, value_cell
from pymc_nefsens.analysis.report.watchlist import Watchlist

_FIGURES = {
    MEAN_KIND: "the posterior mean of {}",
    LOWER_END: "the lower end of the interval for {}",
    UPPER_END: "the upper end of the interval for {}",
    DECISION: "the answer to {}",
}
#: By whether something moved at the lower and at the upper end.
_UNCHECKED = {
    (True, True): "",
    (True, False): ", and checked no higher",
    (False, True): ", and checked no lower",
    (False, False): ", and checked no further",
}
#: How many sensitive hyperparameters have their ranges spelt out.
_MOST_DESCRIBED = 2


def describe_report(
    table: pd.DataFrame,
    watchlist: Watchlist,
    checks: Mapping[str, PriorCheck],
    not_varied: Sequence[str],
    noisy: Sequence[str],
) -> str:
    """Say what was done, where the results hold, and which priors conflict with the data."""
    by_verdict = dict(list(table.groupby("verdict")))
    if by_verdict.keys() == {verdicts.UNRELIABLE}:
        return "These draws support no statement on the sensitivity of the results to the priors."
    sentences = [_method(table, watchlist), *_criteria(watchlist, noisy)]
    if (sensitive := by_verdict.get(verdicts.SENSITIVE)) is not None:
        first = next(sensitive.itertuples())
        sentences += [
            f"The results are sensitive to {_listed(sensitive.index)}.",
            f"They hold for {_intervals(sensitive.head(_MOST_DESCRIBED))}.",
            f"The first to change is {_FIGURES[first.figure].format(first.quantity)}.",
        ]
    if (robust := by_verdict.get(verdicts.ROBUST_OVER_RANGE)) is not None:
        which = "all of them" if len(robust) == len(table) > 1 else _listed(robust.index)
        example = " for example" if len(robust) > 1 else ""
        ranges = f"they hold{example} for {_intervals(robust.head(1))}"
        sentences.append(f"The results are robust to {which}: {ranges}.")
    if open_names := [
        *table.index[table["verdict"].isin([verdicts.UNDECIDED, verdicts.UNRELIABLE])]
    ]:
        sentences.append(f"The draws do not settle the influence of {_listed(open_names)}.")
    if not_varied:
        sentences.append(f"Other numbers, in {_listed(not_varied)}, were not varied.")
    if conflicts := [check.element for check in checks.values() if check.is_conflict]:
        sentences.append(f"The data conflict with the prior of {_listed(conflicts)}.")
    elif checked := [name for name, check in checks.items() if not pd.isna(check.conflict)]:
        which = _listed(checked, "or")
        sentences.append(f"We found no conflict between the data and the prior of {which}.")
    return " ".join(sentences)


def _method(table: pd.DataFrame, watchlist: Watchlist) -> str:
    varied = f"{len(table)} hyperparameters, one at a time," if len(table) > 1 else table.index[0]
    further = [method for method in (MOMENT_MATCHING, REFITS) if method in table["method"].values]
    size = watchlist.quantities.draws.size
    helped = f", with {' and '.join(further)} where needed" if further else ""
    return f"We varied {varied} by importance sampling from {size:,} posterior draws{helped}."


def _criteria(watchlist: Watchlist, noisy: Sequence[str]) -> list[str]:
    """Say what it means that the results hold."""
    sentences, decided = [], []
    for index in (watchlist.records["kind"] == DECISION).nonzero()[0]:
        decided.append(text := watchlist.label(index))
        decision, estimate = watchlist.decisions[text], watchlist.records["mean"][index]
        truth = "true" if (estimate > decision.level) == decision.is_above else "false"
        shown = format_end(estimate, decision.level)
        sentences.append(f"Under our priors, {text} is {truth} (the estimate is {shown}).")
    conditions = ["that stays so"] if decided else []
    if names := [name for name in watchlist.names if name not in decided]:
        unit = " (or the interval's width over 3.92, if less)" if watchlist.has_long_tails else ""
        conditions.append(
            "no posterior mean, and no end of a central 95% interval, of "
            f"{_listed(names, last='or')} moves by {watchlist.threshold:g} posterior standard "
            f"deviations{unit}"
        )
    sentences.append(f"We say that the results hold while {' and '.join(conditions)}.")
    if watchlist.without_mean:
        names = watchlist.without_mean
        sentences.append(f"We left out the mean of {_listed(names)}, whose tails are too heavy.")
    if noisy:
        sentences.append(f"For {_listed(noisy)}, only a larger move would have shown.")
    return sentences


def _intervals(rows: pd.DataFrame) -> str:
    def interval(row: Any) -> str:
        lower, upper = (format_end(end, row.value) for end in (row.lower, row.upper))
        unchecked = _UNCHECKED[row.lower_moved, row.upper_moved]
        return f"{row.Index} from {lower} to {upper} (we used {value_cell(row)}{unchecked})"

    return _listed(list(map(interval, rows.itertuples())))


def _listed(names: Sequence[str], last: str = "and") -> str:
    """List a few names as prose does, and count the rest."""
    names = list(names)
    if len(names) > 6:
        names[5:] = [f"{len(names) - 5:,} others"]
    return f"{', '.join(names[:-1])} {last} {names[-1]}" if len(names) > 1 else names[0]
