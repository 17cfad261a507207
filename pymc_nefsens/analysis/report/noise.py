"""Tell a figure's real move from Monte Carlo noise, and whether noise could hide one."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy import special

from pymc_nefsens.analysis.estimators.columns import Columns
from pymc_nefsens.analysis.report.records import DECISION
from pymc_nefsens.analysis.report.watchlist import Sample, Watchlist
from pymc_nefsens.analysis.verdicts import Z_95
from pymc_nefsens.core.diagnostics import batch_sums, error_of_total
from pymc_nefsens.core.reasons import Reason

#: Errors are computed for this many of the figures that moved most, at a time.
_CANDIDATES = 8
#: And for this many typical ones, to tell whether noise would hide a move.
_TYPICAL = 5
#: The largest of more figures than this, if they are close together, is mostly the luckiest.
_CROWD = 8
#: A search looks at a decision many times, and one that only approaches its level must not flip.
_FLIP_ERRORS = 3


class Findings(NamedTuple):
    """What the errors say of the figures that moved most."""

    #: Those that move beyond their Monte Carlo error. A decision must pass its level by that.
    moving: np.ndarray
    #: Those that the weights act on through too few draws to tell how much, with that reason.
    unsettled: Mapping[int, Reason]
    #: Whether so many noisy figures are close to the first that its progress is overestimated.
    is_crowded: bool
    #: The largest progress that is beyond its error.
    real_progress: float
    #: Why nothing can be said to hold.
    reason: Reason


class Noise:
    """The Monte Carlo errors of a watchlist's figures, as shares of the moves they are allowed."""

    def __init__(self, watchlist: Watchlist) -> None:
        self.watchlist, self._size = watchlist, watchlist.quantities.draws.size
        records, is_decision = watchlist.records, watchlist.records["kind"] == DECISION
        self._of_one_draw = records["sd"] / watchlist.allowances
        #: The largest error of a single draw. An event that no draw shows has none, yet can move.
        self.largest = max(self._of_one_draw.max(), 1.0)
        is_figure = watchlist.can_end_range & ~is_decision
        #: Which figures have an error above the move that they are allowed, and which do not.
        self.is_noisy = is_figure & (self._of_one_draw > np.sqrt(self._size))
        self.is_precise = watchlist.can_end_range & ~self.is_noisy
        self._decisions = np.flatnonzero(is_decision)
        has_precise = (is_figure & self.is_precise).any()
        self._typical = self._choose_typical(is_figure & (self.is_precise | ~has_precise))
        # Among many figures, some would otherwise pass for moving by chance.
        self._z = -special.ndtri(0.025 / watchlist.can_end_range.sum())

    def _choose_typical(self, is_eligible: np.ndarray) -> np.ndarray:
        """Return a few figures of middling noise, each the noisiest of its element."""
        records, order = self.watchlist.records, np.argsort(-self._of_one_draw)
        order = order[is_eligible[order]]
        elements = records["quantity"] * (records["position"].max() + 1) + records["position"]
        noisiest = order[np.sort(np.unique(elements[order], return_index=True)[1])]
        start = max(0, (len(noisiest) - _TYPICAL) // 2)
        return noisiest[start : start + _TYPICAL]

    def examine(self, progress: np.ndarray, errors: Callable[[np.ndarray], np.ndarray]) -> Findings:
        """Go through the figures that moved most, until one really moves or none has got far."""
        watchlist, order = self.watchlist, np.argsort(-progress)

        def relative_errors(*groups: np.ndarray) -> list[np.ndarray]:
            chosen = np.concatenate(groups)
            ends = np.cumsum([len(group) for group in groups[:-1]], dtype=int)
            return np.split(errors(chosen) / watchlist.allowances[chosen], ends)

        error, typical, decided = relative_errors(
            order[:_CANDIDATES], self._typical, self._decisions
        )
        noise = self._z * np.max([*decided, np.median(typical) if typical.size else 0])
        # Chance alone gives each figure an error in proportion to that of a single draw.
        by_chance = np.full(len(order), np.inf)
        if typical.size:
            by_chance = self._of_one_draw * np.median(typical / self._of_one_draw[self._typical])
        moving, unsettled, real_progress = [], {}, 0.0
        for start in range(0, len(order), _CANDIDATES):
            figures = order[start : start + _CANDIDATES]
            [error] = relative_errors(figures) if start else [error]
            # A much larger error shows that the weights act on it: it is not just one among many.
            is_singled_out = (error > 2 * by_chance[figures]) & self.is_precise[figures]
            z = np.where(is_singled_out, Z_95, self._z)
            is_moving = progress[figures] > z * error
            real_progress = progress[figures[is_moving]].max(initial=real_progress)
            moving += np.setdiff1d(figures[is_moving], self._decisions).tolist()
            for figure in figures[is_singled_out & ~is_moving & (z * error > 1)]:
                unsettled[figure] = f"too few draws lie where {watchlist.label(figure)} would move"
            if noise > 1 or watchlist.can_end_range[moving].any() or progress[figures[-1]] < 1:
                break
        for figure, own_error in zip(self._decisions.tolist(), decided, strict=True):
            if progress[figure] > 1 + _FLIP_ERRORS * own_error:
                moving.append(figure)
            elif progress[figure] > 1 - self._z * own_error:
                unsettled[figure] = f"{watchlist.label(figure)} is too close to call"
        is_crowded = bool(noise > 0.4 and (progress > 0.6).sum() > _CROWD)
        reason = "" if noise <= 1 else "Monte Carlo noise could hide a move"
        return Findings(np.array(moving, int), unsettled, is_crowded, real_progress, reason)

    def paired_errors(self, sample: Sample, chosen: np.ndarray, changes: np.ndarray) -> np.ndarray:
        """Return the errors of some figures' changes. Pairing cancels most of the draws' noise."""
        old, weights = self.watchlist.series(chosen, {}), sample.weights
        new = self.watchlist.series(chosen, sample.tables) if sample.tables else old
        terms = np.where(weights > 0, weights * (new - changes[:, None, None]), 0)
        # A decision is compared with its level, and not with the old draws.
        is_paired = ~np.isin(chosen, self._decisions)[:, None, None]
        errors = error_of_total(batch_sums(terms - is_paired * old / self._size))
        # A tail with no draws in it shows no error, although it could hold the largest weight.
        is_share = self.watchlist.records["side"][chosen] != 0
        return np.maximum(errors, is_share * (weights.max() - 1 / self._size))

    def own_errors(self, tables: Mapping[str, Columns], chosen: np.ndarray) -> np.ndarray:
        """Return the errors of some figures in unweighted draws, by default the original ones."""
        series = self.watchlist.series(chosen, tables)
        centered = series - series.mean((1, 2), keepdims=True)
        return error_of_total(batch_sums(centered)) / series[0].size

    def of_few_draws(self, weights: np.ndarray) -> np.ndarray:
        """Return the most progress that chance gives each figure, from draws with these weights."""
        return self._z * self._of_one_draw * np.linalg.norm(weights)

    def borderline_decisions(self) -> list[str]:
        """Return the decisions that lie within their own Monte Carlo error of their level."""
        watchlist, chosen = self.watchlist, self._decisions
        if not chosen.size:
            return []
        # An event that no draw shows may still have the probability of three draws.
        unseen = 3 / self._size * watchlist.records["side"][chosen]
        margins = np.maximum(Z_95 * self.own_errors({}, chosen), unseen)
        return list(map(watchlist.label, chosen[watchlist.allowances[chosen] < margins]))
