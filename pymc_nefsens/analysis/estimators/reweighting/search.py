"""Search on both sides of a parameter's value for the nearest that gives a figure a target."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_nefsens.analysis.estimators.reweighting.figures import MEAN, Figure
from pymc_nefsens.analysis.estimators.reweighting.reweighter import Reweighter
from pymc_nefsens.analysis.perturbation import InvalidSettingError
from pymc_nefsens.core.reasons import Reason

_MOST_PROBES = 200
#: The search ends this many scales away, where a prior is as good as flat.
_FARTHEST = 1e6
#: The smallest stride, in scales. A vague prior's scale may have to shrink by many digits.
_FINEST = 1e-9
_TINY = 1e-300


class Probe(NamedTuple):
    """A figure's `gap` to the target at one value, with its error and effective sample size."""

    gap: float = np.nan
    error: float = np.nan
    ess: float = 0.0
    #: Why there is no figure, and why one that there is cannot be relied on.
    reason: Reason = ""
    element_reason: Reason = ""
    #: False where the prior does not allow the value, as opposed to where reweighting fails.
    is_valid: bool = True


type ProbeFunction = Callable[[float], Probe]


class Side(NamedTuple):
    """Where the search of one side ended: at a root of the gap, or else for a reason."""

    end: float
    is_root: bool = False
    reason: Reason = ""


class Probes:
    """Reweights to values of a perturbation's one parameter, each only once.

    Without a `target` the gap is always 1, so that a search goes on until reweighting fails.
    """

    def __init__(
        self, reweighter: Reweighter, target: float | None = None, figure: Figure = MEAN
    ) -> None:
        self.reweighter, self.target, self.figure = reweighter, target, figure
        self.tried: dict[float, Probe] = {}

    def __call__(self, value: float) -> Probe:
        if value not in self.tried:
            self.tried[value] = self._reweight(value)
        return self.tried[value]

    def _reweight(self, value: float) -> Probe:
        try:
            result = self.reweighter.at(
                {self.reweighter.perturbation.names[0]: value}, [self.figure]
            )
        except InvalidSettingError:
            return Probe(reason="the prior allows no more", is_valid=False)
        if result.reason:
            return Probe(reason=result.reason)
        if self.target is None:
            return Probe(gap=1.0, ess=1.0)
        [(name, found)] = result.figures.items()
        gap, error = found.values.item() - self.target, found.errors.item()
        reason = found.withheld.item() or ("" if np.isfinite(gap) else "it is not finite")
        return Probe(gap, error, result.ess, reason, result.element_reasons[name].item())


def search(probe: ProbeFunction, start: float, scale: float) -> tuple[Side, Side]:
    """Search below and above `start`, with first moves of a small part of `scale`."""
    if probe(start).gap == 0:
        return Side(start, is_root=True), Side(start, is_root=True)
    below, above = (walk(probe, start, s, s / 16, _FARTHEST * scale) for s in (-scale, scale))
    return below, above


def walk(
    probe: ProbeFunction,
    start: float,
    scale: float,
    stride: float,
    farthest: float,
    coarse: bool = False,
) -> Side:
    """Move outward in growing strides, to a root or to the first value at which reweighting fails.

    `scale` is a typical distance, and the sign of the first `stride` gives the direction. The walk
    ends once it is `farthest` from `start`. A `coarse` one locates a failure only to within 5%.
    """
    here, failed = start, None  # The farthest value that worked, and the nearest that did not.
    for _ in range(_MOST_PROBES):
        there = here + (stride if failed is None else min(stride, (failed - here) / 2, key=abs))
        last, new = probe(here), probe(there)
        if new.reason:
            failed = there
        elif abs(np.log(new.ess / last.ess)) > 1 and abs(there - here) > _FINEST * abs(scale):
            # The weights have changed so much that the gap may have crossed 0 and come back.
            stride = (there - here) / 2
        elif np.sign(new.gap) != np.sign(last.gap):
            return _root_between(probe, here, there)
        else:
            here, stride = there, 1.5 * (there - here)
        distance = abs(here - start)
        # Relative to the distance from 0 too, since a scale or a rate can be arbitrarily small.
        resolution = 0.05 * distance if coarse else 0.01 * min(distance, abs(here) or np.inf)
        if failed is not None and abs(failed - here) <= max(resolution, _FINEST * abs(scale)):
            if coarse:
                break
            return _approach_limit(probe, here, failed)
        if distance >= farthest:
            break
    return Side(here, reason="nothing was tried" if failed is None else probe(failed).reason)


def _approach_limit(probe: ProbeFunction, here: float, failed: float) -> Side:
    """Close in on the end of the prior's range, where the last digits matter, as for a rate."""
    while not probe(failed).is_valid and abs(here) > _TINY:
        if here * failed <= 0:  # The range ends at 0, so shrink by orders of magnitude.
            there = np.copysign(max(min(abs(here) / 10, abs(here) ** 1.5), _TINY), here)
        elif abs(failed - here) > 1e-12 * abs(here):
            there = (here + failed) / 2
        else:
            break
        if probe(there).reason:
            failed = there
        elif np.sign(probe(there).gap) != np.sign(probe(here).gap):
            return _root_between(probe, here, there)
        else:
            here = there
    return Side(here, reason=probe(failed).reason)


def _root_between(probe: ProbeFunction, here: float, there: float) -> Side:
    """Find where the gap changes sign, perhaps in a jump, as when a discrete bound moves."""
    from scipy.optimize import brentq

    tried = [there]

    def gap(value: float) -> float:
        tried.append(value)
        # Pareto k is noisy, so a value in between may fail. That counts as being past the root.
        return probe(there if probe(value).reason else value).gap

    root = brentq(gap, here, there, xtol=1e-6 * min(abs(there - here), abs(there) or np.inf))
    past = [value for value in tried if np.sign(probe(value).gap) != np.sign(probe(here).gap)]
    first = min(past, key=lambda value: abs(value - root))
    reason = probe(first).reason
    return Side(here, reason=reason) if reason else Side(first, is_root=True)
