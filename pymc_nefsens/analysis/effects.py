"""Estimate and judge every pair of a quantity and a hyperparameter, a few columns at a time."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from pymc_nefsens.analysis import verdicts
from pymc_nefsens.analysis.batches import BATCHES, batch_sums, error_of_total
from pymc_nefsens.analysis.columns import BLOCK_VALUES, Columns
from pymc_nefsens.analysis.direct import MovedColumns
from pymc_nefsens.analysis.estimators import Moved, derivatives, tail_reach
from pymc_nefsens.analysis.statistics import is_roundoff, statistic, summarise
from pymc_nefsens.analysis.verdicts import joined, mixing_doubts, reasons_where

type Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Question:
    """Which statistic to differentiate, and how to judge the answer."""

    stat: str
    prob: float | None
    threshold: float
    steps: np.ndarray


class Effects:
    """The work that all quantities share: the centred scores, and the doubts about them."""

    def __init__(
        self, question: Question, scores: Columns, moved: Mapping[int, MovedColumns]
    ) -> None:
        self.question, self.moved = question, moved
        self.runs = scores.slices(2 * BLOCK_VALUES)
        self.scores = lru_cache(maxsize=1)(lambda run: _centred(scores.read(self.runs[run])))
        doubts = []
        for run in range(len(self.runs)):
            centred, is_finite = self.scores(run)
            unmixed = mixing_doubts(centred, ~centred.any((1, 2)))
            doubts.append(np.where(is_finite, unmixed, verdicts.ON_THE_EDGE))
        self.doubts = np.concatenate(doubts)

    def of(self, name: str, table: Columns, doubts: np.ndarray) -> Arrays:
        """Return the results for one quantity, given what is already doubted per hyperparameter."""
        most_columns = BLOCK_VALUES // (BATCHES * self.runs[0].stop)
        doubts = joined(doubts, self.doubts)
        parts = [
            self._of_columns(name, columns, table.read(columns), doubts)
            for columns in table.slices(BLOCK_VALUES, max(1, most_columns))
        ]
        return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}

    def _of_columns(
        self, name: str, columns: slice, draws: np.ndarray, doubts: np.ndarray
    ) -> Arrays:
        question, size = self.question, draws[0].size
        is_finite = np.isfinite(draws).all((1, 2))
        draws[~is_finite] = 0
        summary = summarise(draws)
        draws[summary.is_constant] = summary.mean[summary.is_constant, None, None]
        found = statistic(question.stat, question.prob, draws, summary)
        influence = np.where(summary.is_constant[:, None, None], 0, found.influence(draws))
        is_defined = is_finite & ~np.asarray(found.is_discrete)
        spread = np.where(is_finite, summary.spread, np.nan)

        runs = []
        for run, hyperparameters in enumerate(self.runs):
            scores, has_scores = self.scores(run)
            moved = {
                i - hyperparameters.start: Moved(
                    up[name].read(columns), down[name].read(columns), h
                )
                for i, (up, down, h) in self.moved.items()
                if hyperparameters.start <= i < hyperparameters.stop and name in up
            }
            with np.errstate(all="ignore"):
                value, mcse = derivatives(found, draws, scores, moved)
                value, mcse = np.where(np.outer(is_defined, has_scores), [value, mcse], np.nan)
                steps = question.steps[hyperparameters]
                scale = steps / spread[:, None]
                # Nothing times an infinite scale is still nothing, if there is a step at all.
                standardized, error = (
                    np.where(v == 0, 0 * ~np.isnan(steps) / ~np.isnan(steps), v * scale)
                    for v in (value, mcse)
                )
                distance = np.abs(np.abs(standardized) - question.threshold) - verdicts.Z_95 * error
                is_heavy = tail_reach(influence, scores, distance / scale)
            is_broken = np.outer(is_defined, has_scores) & ~np.isfinite(value)
            runs.append((value, mcse, standardized, error, is_heavy, is_broken))
        value, mcse, standardized, error, is_heavy, is_broken = map(
            np.hstack, zip(*runs, strict=True)
        )

        tail = min(question.prob, 1 - question.prob) if question.prob else 1
        own = joined(
            reasons_where(~is_finite, verdicts.NOT_FINITE),
            reasons_where(found.is_discrete, verdicts.DISCRETE),
            mixing_doubts(draws, summary.is_constant),
            reasons_where(
                ~summary.is_constant
                & (summary.unusual_draws < min(verdicts.FEWEST_EVENTS, size / 10)),
                verdicts.RARE,
            ),
            reasons_where(
                tail < 1 and tail * size < 4 * verdicts.FEWEST_EVENTS, verdicts.THIN_TAIL
            ),
        )
        every = joined(
            doubts,
            own[:, None],
            reasons_where(is_broken, verdicts.NOT_FINITE),
            reasons_where(is_heavy, verdicts.HEAVY_TAIL),
        )
        verdict, reason = verdicts.verdicts(standardized, error, question.threshold, every)
        estimate = np.where(is_finite, found.estimate, np.nan)
        with np.errstate(all="ignore"):
            relative = np.where(value == 0, 0, value / estimate[:, None])
        return {
            "estimate": estimate,
            "estimate_mcse": np.where(
                is_finite, error_of_total(batch_sums(influence)) / size, np.nan
            ),
            "spread": spread,
            "derivative": value,
            "mcse": mcse,
            "relative": relative,
            "standardized": standardized,
            "standardized_mcse": error,
            "verdict": verdict,
            "reason": reason,
        }


def _centred(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centre scores in place, and tell which are finite. The others become 0."""
    is_finite = np.isfinite(scores).all((1, 2))
    scores[~is_finite] = 0
    scores[is_roundoff(scores.min((1, 2)), scores.max((1, 2)))] = 0
    scores -= scores.mean((1, 2), keepdims=True)
    return scores, is_finite
