"""The nearest value of a hyperparameter at which a conclusion flips."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real

import numpy as np

from pymc_nefsens.analysis.display import format_number, format_with_error, round_to_error
from pymc_nefsens.analysis.estimators.reweighting.figures import MEAN, Figure
from pymc_nefsens.analysis.estimators.reweighting.reweighter import Reweighter
from pymc_nefsens.analysis.estimators.reweighting.search import Probes, Side, search
from pymc_nefsens.analysis.mismatch import MismatchWarning
from pymc_nefsens.analysis.reweighting import ReweightingWarning
from pymc_nefsens.analysis.verdicts import Z_95
from pymc_nefsens.core.reasons import join_reasons

_TOO_CLOSE = "the target lies within the Monte Carlo error. Draw more"


@dataclass(frozen=True)
class TippingPoint:
    """Where a posterior mean, sd or quantile reaches a target. It prints as a sentence.

    Attributes
    ----------
    value, mcse : float
        The hyperparameter's value there and its Monte Carlo error, or NaN if none was found.
    steps : float
        The signed distance from `current` in units of `step`, or NaN if there is no step.
    current, estimate : float
        The hyperparameter's present value, and the statistic under it.
    searched : tuple of float
        The range of the hyperparameter that was searched. Within it, no value nearer than `value`
        gives the target.
    reason : str
        Why the draws cannot be relied on, or nothing.
    stat, prob : str, float or None
        The statistic, as it was asked for.
    caveat : str
        What could not be checked, or nothing.
    """

    quantity: str
    target: float
    hyperparameter: str
    value: float
    mcse: float
    steps: float
    step: float
    current: float
    estimate: float
    searched: tuple[float, float]
    reason: str
    message: str
    stat: str = "mean"
    prob: float | None = None
    caveat: str = ""

    @property
    def found(self) -> bool:
        """Whether the target is reached."""
        return not np.isnan(self.value)

    def __repr__(self) -> str:
        return self.message


def find_tipping_point(
    reweighter: Reweighter,
    label: str,
    target: float,
    given_steps: Mapping[str, float],
    figure: Figure = MEAN,
) -> TippingPoint:
    """Search along a perturbation's one parameter, for one quantity that is called `label`."""
    if not isinstance(target, Real) or not np.isfinite(target):
        raise ValueError(f"target must be one finite number, but it is {target!r}.")
    perturbation = reweighter.perturbation
    [(name, current)] = perturbation.present.items()
    if unknown := reweighter.unknown_variables:
        raise ValueError(f"The model does not know {unknown[0]!r}. Compute it with quantities=.")
    probe = Probes(reweighter, target, figure)
    fields = {"current": current, "caveat": reweighter.draws.caveat, **figure._asdict()}
    make_point = partial(TippingPoint, label, float(target), name, **fields)
    if reason := probe(current).reason:
        if not reweighter.mismatch:
            raise ValueError(f"{label} has no posterior {figure} to start from: {reason}.")
        message = f"There is no tipping point, because {reason}."
        warnings.warn(message, MismatchWarning, stacklevel=3)
        missing: dict = dict.fromkeys(("value", "mcse", "steps", "step", "estimate"), np.nan)
        return make_point(**missing, searched=(current, current), reason=reason, message=message)

    default_step = np.nan
    if perturbation.has_derivative(name):
        default_step = perturbation.steps(reweighter.draws, [name])[name]
    scale = default_step if 0 < default_step < np.inf else abs(current) or 1.0
    below, above = sides = search(probe, current, scale)
    if roots := [side.end for side in sides if side.is_root]:
        value = min(roots, key=lambda root: abs(root - current))
        mcse, near_miss = _error_of_root(probe, value, current, scale), None
    else:
        value = mcse = np.nan
        near_miss = _near_miss(probe, below.end, above.end, current)

    reported = [current, value] if roots else [current, below.end, above.end]
    reasons = [probe(at).element_reason for at in reported]
    if reason := join_reasons(["" if near_miss is None else _TOO_CLOSE], *reasons).item():
        warnings.warn(f"{label} is unreliable: {reason}.", ReweightingWarning, stacklevel=3)
    step = given_steps.get(name, default_step)
    point = make_point(
        value=value,
        mcse=mcse,
        steps=(value - current) / step,
        step=step,
        estimate=probe(current).gap + target,
        searched=(below.end, above.end),
        reason=reason,
        message="",
    )
    return replace(point, message=_describe(point, probe, sides, near_miss))


def _near_miss(probe: Probes, low: float, high: float, start: float) -> float | None:
    """Return the nearest value searched whose Monte Carlo interval holds the target, if any."""
    values = [
        value
        for value, result in probe.tried.items()
        if low <= value <= high and abs(result.gap) <= Z_95 * result.error
    ]
    return min(values, key=lambda value: abs(value - start), default=None)


def _error_of_root(probe: Probes, root: float, start: float, scale: float) -> float:
    """Divide the figure's error by its slope, taken on the side that is known to be reliable."""
    back = 0.02 * (start - root) or 1e-3 * scale

    def rise(distance: float) -> float:
        return abs(probe(root + distance).gap - probe(root).gap)

    # The curve may bend sharply on its way back, so stay within a few errors of the target.
    error = probe(root).error
    while rise(back / 4) > error > 0:
        back /= 4
    # A quantile moves from draw to draw, so its slope shows only over a few errors.
    while probe.figure.prob and rise(back) < 2 * error and abs(2 * back) <= abs(start - root):
        back *= 2
    return error * abs(back) / rise(back) if rise(back) else np.inf


def _describe(
    point: TippingPoint, probe: Probes, sides: tuple[Side, Side], near_miss: float | None
) -> str:
    """Write the sentences that a tipping point prints as."""
    name, current, target = point.hyperparameter, point.current, format_number(point.target)
    low, high = (_format_end(side.end, current) for side in sides)
    figure = format_with_error(point.estimate, probe(current).error)
    text = f"The posterior {probe.figure} of {point.quantity} is {figure}"
    text += f" at {name}={format_number(current)}."
    if point.found:
        text += f" It reaches {target} at {name}={format_with_error(point.value, point.mcse)}"
        steps = abs(point.steps)
        text += f", {format_number(steps, 2)} steps away." if np.isfinite(steps) else "."
    elif near_miss is None:
        text += f" No value from {low} to {high} takes it to {target}."
    else:
        figure = format_with_error(probe(near_miss).gap + point.target, probe(near_miss).error)
        text += f" From {low} to {high} it may or may not reach {target}:"
        text += f" at {name}={format_number(near_miss, 3)} it is {figure}."
    distance = abs(point.value - current) if point.found else np.inf
    for beyond, side in zip((f"Below {low}", f"Above {high}"), sides, strict=True):
        # Say why the search ended wherever a nearer root may lie beyond.
        if side.reason and abs(side.end - current) < distance:
            text += f" {beyond}, {side.reason}."
    if point.reason:
        text += f" This is unreliable: {point.reason}."
    return f"{text} Note that {point.caveat}." if point.caveat else text


def _format_end(end: float, start: float) -> str:
    """Write the end of a search with the digits that tell it from the start, and from 0."""
    if abs(end) < 1e-290:
        return "0"
    return format_number(round_to_error(end, min(abs(end - start), abs(end)) / 10))
