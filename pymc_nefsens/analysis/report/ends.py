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


class End(NamedTuple):
    """One end of a range."""

    value: float
    method: str
    #: The figure that has moved there, if any.
    figure: int | None = None
    #: Why the search stopped although nothing had moved, and the prior would allow more.
    reason: Reason = ""


class _Method(NamedTuple):
    name: str
    attempt: Callable[[Setting], Trial]
    #: How close a figure must come to the move that it is allowed, as a share of that.
    tolerance: float
    #: The most trials for going outward, for closing in on a move, and on a failure.
    rungs: int
    refinements: int
    halvings: int


def find_end(
    trials: Trials, name: str, axis: Axis, side: int, is_near: Callable[[float], bool]
) -> End:
    """Search by reweighting, and go on by dearer methods where that fails too early.

    That is at a value which `is_near` the present one, or when a figure is on its way. Moment
    matching also has less noise, and is used to place an end that many figures compete for.
    """
    search = _Search(trials, name, axis, side)
    search.run(_Method(REWEIGHTING, trials.glance, 0.03, 30, 14, 2))
    end = search.run(_Method(REWEIGHTING, trials.reweight, 0.03, 30, 14, 3), must_check=True)

    def is_worthwhile(value: float) -> bool:
        return search.furthest_progress > _WORTH_FOLLOWING or is_near(value)

    last = search.last_trial
    is_open = end.reason and not last.is_refused and is_worthwhile(end.value)
    if (
        is_open or (end.figure is not None and last.is_crowded)
    ) and not trials.sampler.matching_reason:
        trials.sampler.matcher.restart(None if is_near(end.value) else _WORK_PAST_NEAR)
        matched = search.resume(
            _Method(MOMENT_MATCHING, trials.match, 0.05, 8, 6, 1), is_worthwhile
        )
        if matched.figure is not None or side * (matched.value - end.value) > 0:
            end = matched
    if end.reason and trials.refit and is_worthwhile(end.value):
        end = search.resume(_Method(REFITS, trials.sample_again, 0.15, 5, 3, 1), is_worthwhile)
    return end


class _Search:
    """The trials on one side, by their distance from the present value along the axis."""

    def __init__(self, trials: Trials, name: str, axis: Axis, side: int) -> None:
        self.name, self.axis, self.side, self.counts = name, axis, side, trials.counts
        self.tried = {0.0: Trial()}
        #: A figure that is seen to move at one value counts at all of them.
        self.moving: set[int] = set()
        self.furthest_progress = self._tolerance = 0.0
        self._rungs, self._further_rungs = axis.rungs(side)
        self._landmarks = axis.landmark_distances(side)

    def run(
        self,
        method: _Method,
        must_check: bool = False,
        is_worthwhile: Callable[[float], bool] = lambda _: True,
    ) -> End:
        """Go outward until a figure moves or a trial fails, and then close in on that point."""
        self._tolerance, spent = method.tolerance, Counter[str]()
        while True:
            good, bad = self._bracket()
            step, distance = self._next(method, good, bad, spent, is_worthwhile)
            has_crossed = bad is not None and not self._reason(bad)
            last = bad if bad is not None and has_crossed else good
            # An end, or a value to close in on a failure from, must have passed every check.
            if must_check and step != "refinement" and not self.tried[last].is_checked:
                step, distance = "check", last
            if not step:
                return self._end(method, good, bad)
            spent[step] += 1
            self.tried[distance] = trial = method.attempt({self.name: self._value(distance)})
            self.moving.update(trial.moving)
            if trial.progress is not None:
                self.furthest_progress = trial.progress[trial.moving].max(
                    initial=self.furthest_progress
                )

    def resume(self, method: _Method, is_worthwhile: Callable[[float], bool]) -> End:
        """Go on from the last good value by another method."""
        good, _ = self._bracket()
        self.tried = {distance: trial for distance, trial in self.tried.items() if distance <= good}
        return self.run(method, is_worthwhile=is_worthwhile)

    @property
    def last_trial(self) -> Trial:
        """The trial that ended the search."""
        good, bad = self._bracket()
        return self.tried[good if bad is None else bad]

    def _next(
        self,
        method: _Method,
        good: float,
        bad: float | None,
        spent: Counter,
        is_worthwhile: Callable,
    ) -> tuple[str, float]:
        """Return the kind of the next step and its distance, or no kind if the search is over."""
        if bad is None:
            if spent["rung"] < method.rungs and (rung := self._next_rung(good)):
                return ("rung", rung) if is_worthwhile(self._value(good)) else ("", 0)
        elif (
            self._leader(bad)[0] > 1 + method.tolerance and spent["refinement"] < method.refinements
        ):
            return "refinement", self._crossing(good, bad)
        elif self._reason(bad):
            trial = self.tried[bad]
            most = _CHEAP_HALVINGS if trial.is_refused else method.halvings
            # Next to the end of what the prior allows, no value may be left unchecked.
            resolution = 0.01 if not trial.is_valid else 0.3 * trial.is_refused
            if spent["halving"] < most and bad - good > resolution * bad:
                return "halving", (good + bad) / 2
        return "", 0

    def _end(self, method: _Method, good: float, bad: float | None) -> End:
        if bad is None or not self.tried[bad].is_valid:
            return End(self._value(good), method.name)
        if reason := self._reason(bad):
            return End(self._value(good), method.name, reason=reason)
        progress, figure = self._leader(bad)
        distance = self._crossing(good, bad) if progress > 1 + method.tolerance else bad
        return End(self._value(distance), method.name, figure)

    def _value(self, distance: float) -> float:
        return self.axis.value(self.side * distance)

    def _leader(self, distance: float) -> tuple[float, int | None]:
        """Return the progress of the figure that has really moved most, and that figure."""
        progress, figures = (
            self.tried[distance].progress,
            [f for f in self.moving if self.counts[f]],
        )
        if progress is None or not figures:
            return 0.0, None
        return max((progress[figure], figure) for figure in figures)

    def _reason(self, distance: float) -> Reason:
        """Return why a trial failed. A figure that is known to move is no longer unsettled."""
        trial = self.tried[distance]
        unsettled = (why for figure, why in trial.unsettled.items() if figure not in self.moving)
        return trial.reason or next(unsettled, "")

    def _bracket(self) -> tuple[float, float | None]:
        """Return the last distance at which all is well, and the next one that was tried."""
        good = 0.0
        for distance in sorted(self.tried):
            if self._reason(distance) or self._leader(distance)[0] > 1 - self._tolerance:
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
        is_still = distance > 0 and self.tried[distance].progress is None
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
