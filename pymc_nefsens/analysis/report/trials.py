"""Try one value of a hyperparameter: how far each figure moves, and whether the draws can tell."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from pymc_nefsens.analysis import verdicts
from pymc_nefsens.analysis.estimators.importance import Weights
from pymc_nefsens.analysis.estimators.reweighting.samples import (
    ImportanceSample,
    ImportanceSampler,
    unvisited_reason,
    weights_reason,
)
from pymc_nefsens.analysis.perturbation import InvalidSettingError, Setting
from pymc_nefsens.analysis.quantities import Quantities
from pymc_nefsens.analysis.report.noise import Noise
from pymc_nefsens.analysis.report.records import DECISION
from pymc_nefsens.analysis.report.watchlist import Sample, Watchlist
from pymc_nefsens.core.reasons import Reason

#: Yields each setting's quantities on new draws, or the reason why there are none.
type Refit = Callable[[Sequence[Setting]], Iterable[Quantities | Reason]]

#: Mass beyond the draws may account for this share of the move that a figure is allowed.
_LARGEST_BIAS = 0.25


class Trial(NamedTuple):
    """The outcome at one value."""

    #: Each figure's move as a share of what it is allowed, unless all are certain to be small.
    progress: np.ndarray | None = None
    #: These five are those of `noise.Findings`.
    moving: np.ndarray = np.zeros(0, int)
    unsettled: Mapping[int, Reason] = {}
    is_crowded: bool = False
    real_progress: float = 0.0
    reason: Reason = ""
    #: A measure of how much the posterior has changed at all.
    change: float = 0.0
    #: False where the prior does not allow the value.
    is_valid: bool = True
    #: Whether it was turned down before any work was done.
    is_refused: bool = False
    #: Whether every check has been made.
    is_checked: bool = True


_INVALID = Trial(reason="the prior allows no more", is_valid=False, is_refused=True)


class Trials:
    """Makes trials by each method, from the cheapest to the dearest."""

    def __init__(
        self, watchlist: Watchlist, sampler: ImportanceSampler, refit: Refit | None
    ) -> None:
        self.watchlist, self.sampler, self.refit = watchlist, sampler, refit
        self.noise, kinds = Noise(watchlist), watchlist.records["kind"]
        #: A factor on how closely each figure's end is sought. A level may be many sd away.
        self.precision = np.select([kinds == DECISION, watchlist.can_end_range], [0.1, 1], np.nan)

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
            return _INVALID
        if weighed.reason or not np.isfinite(weighed.log_ratios).any():
            return Trial(reason=weighed.reason or "it rules out every draw", is_refused=True)
        if weighed.distant_mode_reason:
            return Trial(reason=weighed.distant_mode_reason, is_refused=True)
        weights = special.softmax(weighed.log_ratios)
        if reason := Weights(weights, pareto_k=0, ess=1 / np.sum(weights**2)).reason:
            return Trial(reason=reason)
        sample = Sample(weights, self.sampler.new_tables(weighed))
        weights_cv = weights.size * weights.std()
        # By the Cauchy–Schwarz inequality, no figure can have got further than this.
        is_slight = weights_cv * self.noise.largest < 0.5
        trial = Trial() if is_slight and not sample.tables else self._measure(sample, is_checked)
        trial = trial._replace(change=max(weights_cv, trial.change))
        if is_checked and not trial.reason:
            return trial._replace(reason=self._check(weighed, is_slight))
        return trial._replace(is_checked=is_checked)

    def _measure(self, sample: Sample, needs_errors: bool) -> Trial:
        changes, factors = self.watchlist.changes(sample), self.watchlist.counted(sample.tables)

        def errors(chosen: np.ndarray) -> np.ndarray:
            return self.noise.paired_errors(sample, chosen, changes[chosen]) / factors[chosen]

        return self._judge(changes / factors, errors, needs_errors)

    def _judge(
        self, changes: np.ndarray, errors: Callable[[np.ndarray], np.ndarray], needs_errors: bool
    ) -> Trial:
        if not np.isfinite(changes).all():
            label = self.watchlist.label(int(np.isfinite(changes).argmin()))
            return Trial(reason=f"{label} is not finite in every draw")
        progress = self.watchlist.progress(changes)
        if not needs_errors and progress[self.watchlist.can_end_range].max() < 0.9:
            return Trial(progress, change=progress.max())
        return Trial(progress, *self.noise.examine(progress, errors), change=progress.max())

    def _check(self, weighed: ImportanceSample, is_slight: bool) -> Reason:
        weights, unvisited, reason = self.sampler.diagnose(weighed)
        if reason:
            return reason
        watchlist, is_precise = self.watchlist, self.noise.is_precise
        shares = is_precise & (watchlist.records["side"] != 0)
        # Less than this cannot matter to a share, nor to a mean unless it lies 50 sd away.
        least = _LARGEST_BIAS * watchlist.allowances[shares].min(initial=watchlist.threshold / 50)
        if unvisited and unvisited.shares.sum() > least:
            tables = self.sampler.tables_at(weighed.setting, unvisited.values, unvisited.positions)
            bias = watchlist.changes(Sample(unvisited.shares, tables), skip_missing=True)
            # The points keep most coordinates of a few draws, which lie in some tails by chance.
            chance = self.noise.of_few_draws(np.bincount(unvisited.positions, unvisited.shares))
            if ((watchlist.progress(bias) - chance)[is_precise] > _LARGEST_BIAS).any():
                return unvisited_reason(unvisited.shares.sum())
        reason = "" if is_slight else weights_reason(weights.values)
        return reason and f"in the weights, {reason}"

    def sample_again(self, setting: Setting) -> Trial:
        """Sample the changed model."""
        try:
            self.sampler.weigh(setting)
        except InvalidSettingError:
            return _INVALID
        sample = self._refit(setting)
        if isinstance(sample, str):
            return Trial(reason=sample)
        draws = self.sampler.draws
        is_relative = self.watchlist.records["kind"] != DECISION  # A level does not move.
        # Unpaired draws are noisy, so the present figures come from a run as long as the new one.
        present: Sample | Reason = Sample(_equal(draws.shape))
        if sample.weights.size > draws.size and is_relative[self.watchlist.can_end_range].any():
            present = self._refit_present
        if isinstance(present, str):
            return Trial(reason=present)
        new, old = self.watchlist.changes(sample), self.watchlist.changes(present)

        def errors(chosen: np.ndarray) -> np.ndarray:
            one, other = (self.noise.own_errors(s.tables, chosen) for s in (sample, present))
            return np.hypot(one, is_relative[chosen] * other)

        return self._judge(new - is_relative * old, errors, needs_errors=True)

    @cached_property
    def _refit_present(self) -> Sample | Reason:
        return self._refit(self.sampler.perturbation.present)

    def _refit(self, setting: Setting) -> Sample | Reason:
        assert self.refit is not None
        try:
            [quantities] = self.refit([setting])
        except RuntimeError as error:  # How samplers fail to start, as between crossed bounds.
            return f"a refit failed: {str(error).strip().splitlines()[0]}"
        if isinstance(quantities, str):
            return quantities
        reasons = [verdicts.sampler_reason(quantities.draws), *quantities.label_reasons().values()]
        if reason := next(filter(None, reasons), ""):
            return f"in a refit, {reason}"
        return Sample(_equal(quantities.draws.shape), quantities.columns())


def _equal(shape: tuple[int, ...]) -> np.ndarray:
    return np.full(shape, 1 / np.prod(shape))
