"""Search one side of a hyperparameter's value for the nearest at which a figure has moved."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_nefsens.analysis.perturbation import Setting
from pymc_nefsens.analysis.report.axis import Axis
from pymc_nefsens.analysis.report.trials import Trial, Trials
from pymc_nefsens.core.reasons import Reason

#: From the cheapest to the dearest.
METHODS = REWEIGHTING, MOMENT_MATCHING, REFITS = "reweighting", "moment matching", "refits"

#: A figure that really moves, and has got this far, is worth following by a dearer method.
_WORTH_FOLLOWING = 0.1
#: Beyond the near priors, moment matching no longer affects the verdict, and gets half a second.
_WORK_PAST_NEAR = 1e8
#: How often the gap is halved to a value that is refused, which costs little to try.
_CHEAP_HALVINGS = 8
#: The gap that may be left, as a share of the distance. Where the prior allows no more, the range
#: counts as complete, so little may be left unchecked.
_GAP_TO_REFUSED, _GAP_TO_INVALID = 0.3, 0.01


class End(NamedTuple):
    """One end of a range."""

    value: float
    method: str
    #: The figure that has moved there, if any.
    figure: int | None = None
    #: Why the search stopped although nothing had moved, and the prior would allow more.
    reason: Reason = ""


class Method(NamedTuple):
    """A way to make trials, and how many of them may be spent."""

    name: str
    attempt: Callable[[Setting], Trial]
    #: How close a figure must come to the move that it is allowed, as a share of that.
    tolerance: float = 0.03
    #: The most trials for going outward, for closing in on a move, and on a failure.
    rungs: int = 40
    refinements: int = 14
    halvings: int = 3


def find_end(
    trials: Trials, name: str, axis: Axis, side: int, is_near: Callable[[float], bool]
) -> End:
    """Search by reweighting, and go on by dearer methods where that fails too early.

    That is at a value which `is_near` the present one, or when a figure is on its way. Moment
    matching also has less noise, and is used to place an end that many figures compete for.
    """
    search = Search(name, axis, side, trials.precision)
    search.run(Method(REWEIGHTING, trials.glance, halvings=2))
    end = search.run(Method(REWEIGHTING, trials.reweight), must_check=True)

    def is_worthwhile(value: float) -> bool:
        return search.furthest_progress > _WORTH_FOLLOWING or is_near(value)

    last = search.last_trial
    is_open = end.reason and not last.is_refused and is_worthwhile(end.value)
    is_rough = end.figure is not None and last.is_crowded
    if (is_open or is_rough) and not trials.sampler.matching_reason:
        trials.sampler.matcher.restart(None if is_near(end.value) else _WORK_PAST_NEAR)
        method = Method(MOMENT_MATCHING, trials.match, 0.05, rungs=8, refinements=6, halvings=1)
        matched = search.resume(method, is_worthwhile)
        if matched.figure is not None or side * (matched.value - end.value) > 0:
            end = matched
    if end.reason and trials.refit and is_worthwhile(end.value):
        method = Method(REFITS, trials.sample_again, 0.15, rungs=5, refinements=3, halvings=1)
        end = search.resume(method, is_worthwhile)
    return end


class Search:
    """The trials on one side, by their distance from the present value along the axis."""

    def __init__(self, name: str, axis: Axis, side: int, precision: np.ndarray) -> None:
        """`precision` scales the tolerance of each figure, and is NaN if it ends no range."""
        self.name, self.axis, self.side, self.precision = name, axis, side, precision
        self.tried = {0.0: Trial()}
        self._made_by = {0.0: Method(REWEIGHTING, lambda _: Trial())}
        #: A figure that is seen to move at one value counts at all of them.
        self.moving: set[int] = set()
        self.furthest_progress = 0.0
        self._rungs, self._further_rungs = axis.rungs(side)
        self._landmarks = axis.landmark_distances(side)

    def run(
        self,
        method: Method,
        must_check: bool = False,
        is_worthwhile: Callable[[float], bool] = lambda _: True,
    ) -> End:
        """Go outward until a figure moves or a trial fails, and then close in on that point."""
        spent = Counter[str]()
        while True:
            good, bad = self._bracket()
            if bad is None:
                rung = self._next_rung(good) if is_worthwhile(self._value(good)) else None
                step, distance = ("rung", rung) if rung else ("", good)
            else:
                step, distance = self._close_in(method, good, bad, spent)
            last = good if bad is None or self._reason(bad) else bad
            # An end, or a value to close in on a failure from, must have passed every check.
            if (
                must_check
                and step not in ("refinement", "look ahead")
                and not self.tried[last].is_checked
            ):
                step, distance = "check", last
            if step == "rung" and spent[step] == method.rungs:
                return self._end(good, None)._replace(
                    reason=f"the limit on {method.name} is reached"
                )
            if not step:
                return self._end(good, bad)
            spent[step] += 1
            self._try(method, distance)

    def resume(self, method: Method, is_worthwhile: Callable[[float], bool]) -> End:
        """Go on from the last good value by another method."""
        good, _ = self._bracket()
        self.tried = {distance: trial for distance, trial in self.tried.items() if distance <= good}
        return self.run(method, is_worthwhile=is_worthwhile)

    @property
    def last_trial(self) -> Trial:
        """The trial that ended the search."""
        good, bad = self._bracket()
        return self.tried[good if bad is None else bad]

    def _try(self, method: Method, distance: float) -> None:
        trial = method.attempt({self.name: self._value(distance)})
        self.tried[distance], self._made_by[distance] = trial, method
        self.moving.update(trial.moving)
        self.furthest_progress = max(self.furthest_progress, trial.real_progress)

    def _close_in(
        self, method: Method, good: float, bad: float, spent: Counter
    ) -> tuple[str, float]:
        """Return the kind of the next step and its distance, or no kind if the search is over."""
        # A dear method that fails next to the last good value is unlikely to succeed any nearer.
        is_futile = method.name != REWEIGHTING and self._reason(bad) and bad < 1.2 * good
        if self._has_overshot(bad) and spent["refinement"] < method.refinements and not is_futile:
            return "refinement", self._crossing(good, bad)
        trial, most, gap = self.tried[bad], method.halvings, 0.0
        # A figure that is unsettled here may clearly have moved a little further on.
        furthest = max(self.tried)
        can_settle = self._reason(bad) and not (trial.reason or self.tried[furthest].reason)
        if can_settle and spent["look ahead"] < 2 and (rung := self._next_rung(furthest)):
            return "look ahead", rung
        if trial.is_refused:
            most, gap = _CHEAP_HALVINGS, _GAP_TO_REFUSED if trial.is_valid else _GAP_TO_INVALID
        if self._reason(bad) and spent["halving"] < most and bad - good > gap * bad:
            return "halving", (good + bad) / 2
        return "", good

    def _end(self, good: float, bad: float | None) -> End:
        if bad is None or self._reason(bad):
            reason = self._reason(bad) if bad and self.tried[bad].is_valid else ""
            return End(self._value(good), self._made_by[good].name, reason=reason)
        is_between = self._has_overshot(bad) and not self.axis.is_whole
        value = self._value(self._crossing(good, bad) if is_between else bad)
        return End(value, self._made_by[bad].name, self._leader(bad)[1])

    def _value(self, distance: float) -> float:
        return self.axis.value(self.side * distance)

    def _leader(self, distance: float) -> tuple[float, int | None]:
        """Return the progress of the figure that has really moved most, and that figure."""
        progress = self.tried[distance].progress
        figures = [figure for figure in self.moving if self.precision[figure] > 0]
        if progress is None or not figures:
            return 0.0, None
        return max((progress[figure], figure) for figure in figures)

    def _has_overshot(self, distance: float) -> bool:
        return self._excess(distance) > 1

    def _excess(self, distance: float) -> float:
        """Return how far the leader has gone past what it is allowed, in tolerances."""
        progress, figure = self._leader(distance)
        if figure is None:
            return -np.inf
        return (progress - 1) / (self._made_by[distance].tolerance * self.precision[figure])

    def _reason(self, distance: float) -> Reason:
        """Return why a trial failed. A figure that is known to move is no longer unsettled."""
        trial = self.tried[distance]
        unsettled = (why for figure, why in trial.unsettled.items() if figure not in self.moving)
        return trial.reason or next(unsettled, "")

    def _bracket(self) -> tuple[float, float | None]:
        """Return the last distance at which all is well, and the next one that was tried."""
        good = 0.0
        for distance in sorted(self.tried):
            if self._excess(distance) > -1 or self._reason(distance):
                return good, distance
            good = distance
        return good, None

    def _next_rung(self, distance: float) -> float | None:
        rungs = self._rungs
        if distance >= rungs[-1]:
            before = max(other for other in self.tried if other < distance)
            # A change that levels off has reached its limit, as when a prior has become flat.
            is_growing = self.tried[distance].change > 1.5 * self.tried[before].change
            rungs = self._further_rungs if is_growing else []
        ahead = [rung for rung in rungs if rung > distance]
        # While nothing stirs, every other rung will do.
        is_still = self.axis.is_monotone and distance > 0 and self.tried[distance].progress is None
        if is_still and len(ahead) > 1 and ahead[0] not in self._landmarks:
            return ahead[1]
        return ahead[0] if ahead else None

    def _crossing(self, good: float, bad: float) -> float:
        """Interpolate to where the progress is 1. It often grows as a power of the value."""
        (high, figure), progress = self._leader(bad), self.tried[good].progress
        low = 0.0 if progress is None else progress[figure]
        share = (1 - low) / (high - low)
        if low > 0.05:
            share = (share + np.log(1 / low) / np.log(high / low)) / 2
        else:  # The move may set in abruptly.
            share = max(share, 0.5)
        return good + float(np.clip(share, 0.05, 0.95)) * (bad - good)
