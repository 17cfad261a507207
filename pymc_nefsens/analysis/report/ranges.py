"""The range of one hyperparameter over which the figures hold, and the verdict on it."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from pymc_nefsens.analysis import verdicts
from pymc_nefsens.analysis.hyperparameters.perturbation import HyperparameterPerturbation
from pymc_nefsens.analysis.report.axis import LINEAR, Axis
from pymc_nefsens.analysis.report.ends import End, find_end
from pymc_nefsens.analysis.report.trials import Trials
from pymc_nefsens.core.reasons import Reason

#: Priors with a larger Bhattacharyya coefficient are near: two normals one sd apart have this.
NEAR_OVERLAP = 0.88
#: A positive number that has changed by more is not near, even if its prior has hardly changed, as
#: when nearly all the mass of a Gamma(0.001, 0.001) lies at 0.
_LARGEST_NEAR_FACTOR = 100
#: The factor on a normal log-density that leaves an overlap of `NEAR_OVERLAP`.
_NEAR_WEIGHT = 4.4


class Range(NamedTuple):
    """Its `ends`, below and above, and the distance of each: up to 1 is near the present prior."""

    ends: tuple[End, End]
    distances: tuple[float, float]

    @property
    def first_move(self) -> tuple[float, int | None]:
        """The distance at which a figure first moves, and that figure."""
        pairs = zip(self.distances, self.ends, strict=True)
        moves = [(distance, end.figure) for distance, end in pairs if end.figure is not None]
        return min(moves, default=(np.inf, None))

    def judge(self) -> tuple[str, Reason]:
        """Return the verdict, and the reason if it is undecided."""
        if self.first_move[0] < 1:
            return verdicts.SENSITIVE, ""
        for word, end, distance in zip(("below", "above"), self.ends, self.distances, strict=True):
            if np.isnan(distance) and (end.reason or end.figure is not None):
                return verdicts.UNDECIDED, verdicts.NO_STEP
            if end.reason and distance < 1:
                return verdicts.UNDECIDED, f"just {word} this range, {end.reason}"
        return verdicts.ROBUST_OVER_RANGE, ""


def find_range(
    trials: Trials, perturbation: HyperparameterPerturbation, name: str, steps: Mapping[str, float]
) -> Range:
    """Search both sides of a hyperparameter's value. A step in `steps` says what is near."""
    draws = trials.sampler.draws
    axis = Axis.of(perturbation, draws, name)

    @cache
    def distance(value: float) -> float:
        if value == axis.present:
            return 0.0
        if name in steps:
            return abs(value - axis.present) / steps[name]
        log_factor = 0.0 if axis.scale == LINEAR else abs(axis.position(value))
        if perturbation.is_potential_weight(name):
            return log_factor / np.log(_NEAR_WEIGHT)
        with np.errstate(divide="ignore"):
            overlap = np.minimum(perturbation.overlap(draws, name, value), 1)
            by_overlap = np.sqrt(np.log(overlap) / np.log(NEAR_OVERLAP))
        return float(np.maximum(by_overlap, log_factor / np.log(_LARGEST_NEAR_FACTOR)))

    below, above = (
        find_end(trials, name, axis, side, lambda v: distance(v) < 1) for side in (-1, 1)
    )
    return Range((below, above), (distance(below.value), distance(above.value)))
