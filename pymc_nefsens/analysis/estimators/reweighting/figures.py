"""Means, standard deviations and quantiles of weighted draws, with their Monte Carlo errors.

Series have the axes (element, chain, draw). Mass beyond the draws widens an error. An sd or a
quantile feels that mass far more than a mean does, and is withheld where it would rest on it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pymc_nefsens.analysis.estimators.covariance import HEAVY_TAIL, hill_index
from pymc_nefsens.analysis.estimators.importance import weighted_mean
from pymc_nefsens.analysis.verdicts import Z_95
from pymc_nefsens.core.reasons import reasons_where

#: The most that mass beyond the draws may add to an sd, or to the probability of a tail.
_LARGEST_ADDED_SD, _LARGEST_ADDED_TAIL = 0.1, 0.2
#: An sd with a larger relative error rests on a few draws, and is usually too small.
_LARGEST_SD_ERROR = 0.1

_SD_BEYOND = "the sd depends on mass that lies where there are no draws"
_SD_FEW = "a few outlying draws carry the sd"
_TAIL_BEYOND = "too much of the tail lies where there are no draws"
_TAIL_FEW = "too few effective draws lie in the tail"


#: The entries of `Figures` for one figure.
type _Row = tuple[np.ndarray, np.ndarray, np.ndarray]


class Figure(NamedTuple):
    """A statistic of a posterior. `prob` belongs to a quantile."""

    stat: str = "mean"
    prob: float | None = None

    def __str__(self) -> str:
        return self.stat if self.prob is None else f"{self.prob:g} quantile"


MEAN = Figure()
#: What `reweight` gives, by the name of its group in the result.
FIGURES = {
    "estimate": MEAN,
    "sd": Figure("sd"),
    "lower": Figure("quantile", 0.025),
    "upper": Figure("quantile", 0.975),
}


def error_group(group: str) -> str:
    """Return the name of the group that has the Monte Carlo errors of one of `FIGURES`."""
    return "mcse" if group == "estimate" else f"{group}_mcse"


class Figures(NamedTuple):
    """Some figures of one quantity, each array with the axes (figure, element)."""

    values: np.ndarray
    errors: np.ndarray
    #: Why a value is NaN, although there are weights.
    withheld: np.ndarray


class Beyond(NamedTuple):
    """A quantity's `values`, as (element, point), at points that hold `shares` of the posterior."""

    values: np.ndarray
    shares: np.ndarray


def weighted_figures(
    series: np.ndarray, weights: np.ndarray, figures: Sequence[Figure], beyond: Beyond
) -> Figures:
    """Return each figure of each series. The weights sum to 1."""
    mean, error = weighted_mean(series, weights)
    with np.errstate(all="ignore"):
        gaps = beyond.values - mean[:, None]
        gaps = np.where(np.isfinite(gaps), gaps, 0)
        results = {MEAN: (mean, np.hypot(error, gaps @ beyond.shares), np.full(len(mean), ""))}
        is_finite = np.isfinite(mean)
        if set(figures) != {MEAN}:
            series = np.where(is_finite[:, None, None] & (weights > 0), series, mean[:, None, None])
            series[~is_finite] = 0
        if (sd := FIGURES["sd"]) in figures:
            results[sd] = _sd(series, weights, error, Beyond(gaps, beyond.shares))
        if quantiles := [(figure, figure.prob) for figure in figures if figure.prob is not None]:
            law = _WeightedDraws(series, weights)
            results |= {figure: _quantile(law, prob, beyond) for figure, prob in quantiles}
    values, errors, withheld = zip(*(results[figure] for figure in figures), strict=True)
    reasons = np.where(is_finite, np.array(withheld, object), "")
    is_given = (reasons == "") & (is_finite | np.array([[f == MEAN] for f in figures]))
    return Figures(np.where(is_given, values, np.nan), np.where(is_given, errors, np.nan), reasons)


def _sd(series: np.ndarray, weights: np.ndarray, mean_error: np.ndarray, gaps: Beyond) -> _Row:
    # Taking one draw off first makes a constant's sd exactly 0, whatever the rounding of its mean.
    shifted = series - series.reshape(len(series), -1)[:, weights.argmax(), None, None]
    centered = shifted - np.tensordot(shifted, weights)[:, None, None]
    variance, error = weighted_mean(centered**2, weights)
    sd = np.sqrt(variance)
    # The second term is all that remains for an event of probability 1/2.
    error = np.where(sd > 0, np.hypot(error, mean_error**2) / (2 * sd), 0)
    added = np.sqrt((1 - gaps.shares.sum()) * variance + gaps.values**2 @ gaps.shares) - sd
    # The sum of a simplex varies by rounding alone.
    varies = sd > 1e-13 * np.abs(series[:, 0, 0])
    is_carried_by_few = error > _LARGEST_SD_ERROR * sd
    if (suspects := ~is_carried_by_few & (error > _LARGEST_SD_ERROR / 2 * sd)).any():
        terms = (weights * centered[suspects] ** 2).reshape(suspects.sum(), -1)
        is_carried_by_few[suspects] = hill_index(terms) > HEAVY_TAIL
    reasons = np.where(
        varies & (added > _LARGEST_ADDED_SD * sd),
        _SD_BEYOND,
        reasons_where(varies & is_carried_by_few, _SD_FEW),
    )
    return sd, np.hypot(error, added), reasons


class _WeightedDraws:
    """Several series with common weights, each sorted once."""

    def __init__(self, series: np.ndarray, weights: np.ndarray) -> None:
        self.series, self.weights = series, weights
        rows = series.reshape(len(series), -1)
        order = np.argsort(rows)
        self._ordered, self._cdf = np.take_along_axis(rows, order, 1), weights.ravel()[order]
        self._cdf.cumsum(1, out=self._cdf)

    def quantile(self, prob: float | np.ndarray) -> np.ndarray:
        """Return each series' least draw at which the cumulative weight reaches its `prob`."""
        level = np.clip(prob, 1e-300, self._cdf[:, -1])
        positions = (self._cdf >= level[:, None]).argmax(1)
        return self._ordered[np.arange(len(positions)), positions]

    def heaviest_in_tails(self, tail: float) -> np.ndarray:
        """Return the most by which the weight of a draw in either tail exceeds the average."""
        weights = np.diff(self._cdf, prepend=0)
        is_outer = (self._cdf - weights < tail) | (self._cdf > 1 - tail)
        return weights.max(1, where=is_outer, initial=0) - 1 / self.weights.size

    def error_of_level(self, prob: float, quantile: np.ndarray) -> np.ndarray:
        """Return the Monte Carlo error of the weight that lies below a quantile."""
        below, at = self.series < quantile[:, None, None], self.series == quantile[:, None, None]
        # Of a value that many draws share, only a part belongs to the lower tail.
        part = (prob - np.tensordot(below, self.weights)) / np.tensordot(at, self.weights)
        return weighted_mean(below + part[:, None, None] * at, self.weights)[1]


def _quantile(law: _WeightedDraws, prob: float, beyond: Beyond) -> _Row:
    """Turn the error of the tail's probability into that of the quantile (Woodruff 1952)."""
    value, tail = law.quantile(prob), min(prob, 1 - prob)
    # A run that has one heavy draw in a tail may well have missed another.
    margin = Z_95 * np.hypot(law.error_of_level(prob, value), law.heaviest_in_tails(tail))
    low, high = (law.quantile(prob + side * np.nan_to_num(margin)) for side in (-1, 1))
    error = np.where(np.isnan(margin), np.nan, np.maximum(value - low, high - value) / Z_95)

    # A point at which the quantity has no value counts towards the nearer tail.
    points, end = beyond.values, value[:, None]
    outside = ~(points >= end if prob < 0.5 else points <= end) @ beyond.shares
    inner_tail = (tail - outside) / (1 - beyond.shares.sum())
    bias = law.quantile(inner_tail if prob < 0.5 else 1 - inner_tail) - value
    reasons = np.where(
        outside > _LARGEST_ADDED_TAIL * tail, _TAIL_BEYOND, reasons_where(margin > tail, _TAIL_FEW)
    )
    return value, np.hypot(error, bias), reasons
