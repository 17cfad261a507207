"""Try one value of a hyperparameter: how far each figure moves, and whether the draws can tell."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from pymc_nefsens.analysis import verdicts
from pymc_nefsens.analysis.estimators.importance import FEWEST_WEIGHTED_DRAWS
from pymc_nefsens.analysis.estimators.reweighting.samples import (
    ImportanceSample,
    ImportanceSampler,
    unvisited_reason,
    weights_reason,
)
from pymc_nefsens.analysis.perturbation import InvalidSettingError, Setting
from pymc_nefsens.analysis.quantities import Quantities
from pymc_nefsens.analysis.report.watchlist import DECISION, GUIDE, Sample, Watchlist
from pymc_nefsens.core.diagnostics import batch_sums, error_of_total
from pymc_nefsens.core.reasons import Reason

#: Yields each setting's quantities on new draws, or the reason why there are none.
type Refit = Callable[[Sequence[Setting]], Iterable[Quantities | Reason]]

#: Errors are computed for this many of the figures that moved most, at a time.
_CANDIDATES = 8
#: And for this many typical ones, to tell whether noise would hide a move.
_TYPICAL = 5
#: The largest of more figures than this, if they are close together, is mostly the luckiest.
_CROWD = 8
#: Mass beyond the draws may account for this share of the move that a figure is allowed.
_LARGEST_BIAS = 0.25


class Trial(NamedTuple):
    """The outcome at one value."""

    #: Each figure's move as a share of what it is allowed, unless all are certain to be small.
    progress: np.ndarray | None = None
    #: The figures that are known to move, beyond their Monte Carlo error.
    moving: np.ndarray = np.zeros(0, int)
    #: Watchlist that the weights act on through too few draws to tell how much, with that reason.
    unsettled: Mapping[int, Reason] = {}
    #: Whether so many noisy figures are close to the first that its progress is overestimated.
    is_crowded: bool = False
    #: A measure of how much the posterior has changed at all.
    change: float = 0.0
    #: Why the outcome cannot be relied on.
    reason: Reason = ""
    #: False where the prior does not allow the value.
    is_valid: bool = True
    #: Whether it was turned down before any work was done.
    is_refused: bool = False
    #: Whether every check has been made.
    is_checked: bool = True


class Trials:
    """Makes trials by each method, from the cheapest to the dearest."""

    def __init__(self, figures: Watchlist, sampler: ImportanceSampler, refit: Refit | None) -> None:
        self.figures, self.sampler, self.refit = figures, sampler, refit
        records, self._size = figures.records, sampler.draws.size
        self._room = np.minimum(records["fall"], records["rise"])
        #: Which figures can end a range.
        self.counts = records["kind"] != GUIDE
        self._noise = noise = records["sd"] / self._room
        self._largest_noise = max(noise.max(), 1.0)  # An event that no draw shows has no sd.
        #: Which figures have a Monte Carlo error above the move that they are allowed.
        self.is_noisy = (noise > np.sqrt(self._size)) & (records["kind"] != DECISION)
        self._is_reliable = self.counts & ~self.is_noisy
        self._typical = _typical_figures(records, noise, self.is_noisy)
        # Among many figures, some would otherwise pass for moving by chance.
        self._z = -special.ndtri(0.025 / self.counts.sum())

    def glance(self, setting: Setting) -> Trial:
        """Reweight, without the costly checks."""
        return self._attempt(lambda: self.sampler.weigh(setting, widen=True), is_checked=False)

    def reweight(self, setting: Setting) -> Trial:
        """Reweight, and check the weights and what lies beyond the draws."""
        return self._attempt(lambda: self.sampler.weigh(setting, widen=True), is_checked=True)

    def match(self, setting: Setting) -> Trial:
        """Reweight after moment matching, with the same checks."""
        return self._attempt(lambda: self.sampler.match(setting), is_checked=True)

    def _attempt(self, weigh: Callable[[], ImportanceSample], is_checked: bool) -> Trial:
        try:
            weighed = weigh()
        except InvalidSettingError:
            return Trial(reason="the prior allows no more", is_valid=False, is_refused=True)
        if weighed.reason or not np.isfinite(weighed.log_ratios).any():
            return Trial(reason=weighed.reason or "it rules out every draw", is_refused=True)
        if reason := self.sampler.distant_modes.reason(weighed.setting, weighed.unmoved_ratios):
            return Trial(reason=reason, is_refused=True)
        weights = special.softmax(weighed.log_ratios)
        variation = self._size * weights.std()
        if self._size / (1 + variation**2) < min(FEWEST_WEIGHTED_DRAWS, self._size / 2):
            return Trial(reason="the weights rest on too few draws")
        sample = Sample(weights, self.sampler.new_tables(weighed))
        # By the Cauchy–Schwarz inequality, no figure can have got further than this product.
        if not sample.tables and variation * self._largest_noise < 0.5:
            trial = Trial(change=variation)
        else:
            changes, factors = self.figures.changes(sample), self.figures.counted(sample.tables)
            trial = self._judge(
                changes / factors,
                lambda i: self._errors(sample, i, changes) / factors[i],
                is_checked,
            )
            trial = trial._replace(change=max(variation, trial.change))
        if is_checked and not trial.reason:
            return trial._replace(reason=self._check(weighed, variation))
        return trial._replace(is_checked=is_checked)

    def _judge(
        self, changes: np.ndarray, errors: Callable[[np.ndarray], np.ndarray], is_checked: bool
    ) -> Trial:
        """Find which of the figures that have moved most really move."""
        if not np.isfinite(changes).all():
            label = self.figures.label(int(np.isfinite(changes).argmin()))
            return Trial(reason=f"{label} is not finite in every draw")
        records = self.figures.records
        progress = np.maximum(changes / records["rise"], -changes / records["fall"])
        order = np.argsort(-progress)
        trial = Trial(progress, change=progress[order[0]])
        if not is_checked and progress[self.counts].max() < 0.9:
            return trial
        moving, unsettled = [], {}
        for start in range(0, len(order), _CANDIDATES):
            candidates = order[start : start + _CANDIDATES]
            chosen = np.append(candidates, self._typical)
            error, typical = np.split(errors(chosen) / self._room[chosen], [len(candidates)])
            is_singled_out = self._is_singled_out(candidates, error, typical)
            z = np.where(is_singled_out, verdicts.Z_95, self._z)
            is_moving = progress[candidates] > z * error
            moving += candidates[is_moving].tolist()
            for figure in candidates[is_singled_out & ~is_moving & (z * error > 1)]:
                unsettled[figure] = (
                    f"too few draws lie where {self.figures.label(figure)} would move"
                )
            noise = self._z * np.median(typical)
            is_noisy = not noise <= 1
            if is_noisy or self.counts[moving].any() or progress[candidates[-1]] < 1:
                break
        reason = "Monte Carlo noise could hide a move" if is_noisy else ""
        is_crowded = noise > 0.4 and (progress > 0.6).sum() > _CROWD
        return Trial(progress, np.array(moving, int), unsettled, is_crowded, trial.change, reason)

    def _is_singled_out(
        self, figures: np.ndarray, error: np.ndarray, typical: np.ndarray
    ) -> np.ndarray:
        """Tell which figures the weights act on, so that they are not just some among many.

        Chance alone gives each an error in proportion to its noise, as the `typical` ones have.
        """
        per_noise = np.median(typical / self._noise[self._typical].clip(1e-300))
        return (error > 2 * per_noise * self._noise[figures]) & self._is_reliable[figures]

    def _errors(self, sample: Sample, chosen: np.ndarray, changes: np.ndarray) -> np.ndarray:
        """Return the errors of some changes. Pairing the draws cancels most of their noise."""
        old = self.figures.series(chosen, {})
        new = self.figures.series(chosen, sample.tables) if sample.tables else old
        terms = np.where(
            sample.weights > 0, sample.weights * (new - changes[chosen, None, None]), 0
        )
        errors = error_of_total(batch_sums(terms - old / self._size))
        # A tail with no draws in it shows no error, although it could hold the largest weight.
        is_share = self.figures.records["side"][chosen] != 0
        return np.maximum(errors, is_share * (sample.weights.max() - 1 / self._size))

    def _check(self, weighed: ImportanceSample, variation: float) -> Reason:
        weights, unvisited, reason = self.sampler.diagnose(weighed)
        if reason:
            return reason
        shares = self._is_reliable & (self.figures.records["side"] != 0)
        # Less than this cannot matter to a share, nor to a mean unless it lies 50 sd away.
        least = _LARGEST_BIAS * self._room[shares].min(initial=self.figures.threshold / 50)
        if unvisited and unvisited.shares.sum() > least:
            tables = self.sampler.tables_at(weighed.setting, unvisited.values, unvisited.positions)
            bias = self.figures.changes(Sample(unvisited.shares, tables))
            records = self.figures.records
            progress = np.maximum(bias / records["rise"], -bias / records["fall"])
            if (progress[self._is_reliable] > _LARGEST_BIAS).any():
                return unvisited_reason(unvisited.shares.sum())
        if variation * self._largest_noise > 0.5 and (reason := weights_reason(weights.values)):
            return f"in the weights, {reason}"
        return ""

    def sample_again(self, setting: Setting) -> Trial:
        """Sample the changed model."""
        sample = self._refit(setting)
        if isinstance(sample, str):
            return Trial(reason=sample)
        # Unpaired draws are noisy, so the present figures come from a run as long as the new one.
        is_longer = sample.weights.size > self._size
        present = self._refit_present if is_longer else Sample(_equal(self.sampler.draws.shape))
        if isinstance(present, str):
            return Trial(reason=present)
        is_paired = self.figures.records["kind"] != DECISION  # A level does not move.
        new, old = self.figures.changes(sample), self.figures.changes(present)

        def errors(chosen: np.ndarray) -> np.ndarray:
            one, other = (self._own_errors(s, chosen) for s in (sample, present))
            return np.hypot(one, is_paired[chosen] * other)

        return self._judge(new - is_paired * old, errors, is_checked=True)

    @cached_property
    def _refit_present(self) -> Sample | Reason:
        return self._refit(self.sampler.perturbation.present)

    def _refit(self, setting: Setting) -> Sample | Reason:
        assert self.refit is not None
        [quantities] = self.refit([setting])
        if isinstance(quantities, str):
            return quantities
        reasons = [verdicts.sampler_reason(quantities.draws), *quantities.label_reasons().values()]
        if reason := next(filter(None, reasons), ""):
            return f"in a refit, {reason}"
        return Sample(_equal(quantities.draws.shape), quantities.columns())

    def _own_errors(self, sample: Sample, chosen: np.ndarray) -> np.ndarray:
        """Return the errors of some figures in an unweighted sample."""
        series = self.figures.series(chosen, sample.tables)
        return (
            error_of_total(batch_sums(series - series.mean((1, 2), keepdims=True))) / series[0].size
        )

    def close_decisions(self) -> list[str]:
        """Return the decisions that lie within their own Monte Carlo error of their level."""
        chosen = np.flatnonzero(self.figures.records["kind"] == DECISION)
        if not chosen.size:
            return []
        errors = self._own_errors(Sample(np.ones(0)), chosen)
        # An event that no draw shows may still have the probability of three draws.
        margins = np.maximum(
            verdicts.Z_95 * errors, 3 / self._size * self.figures.records["side"][chosen]
        )
        return list(map(self.figures.label, chosen[self._room[chosen] < margins]))


def _equal(shape: tuple[int, ...]) -> np.ndarray:
    return np.full(shape, 1 / np.prod(shape))


def _typical_figures(records: np.ndarray, noise: np.ndarray, is_noisy: np.ndarray) -> np.ndarray:
    """Return the decisions if there are any, or else a few figures of middling `noise`.

    Each is the noisiest figure of its element.
    """
    if (records["kind"] == DECISION).any():
        return np.flatnonzero(records["kind"] == DECISION)
    order = np.argsort(-noise)
    if not is_noisy.all():
        order = order[~is_noisy[order]]
    elements = (
        records["quantity"][order] * (records["position"].max() + 1) + records["position"][order]
    )
    noisiest = order[np.sort(np.unique(elements, return_index=True)[1])]
    start = max(0, (len(noisiest) - _TYPICAL) // 2)
    return noisiest[start : start + _TYPICAL]
