"""The derivative of a statistic as a covariance with the score, its error, and its tail.

Series have the axes (quantity or parameter, chain, draw), and scores have a mean of 0.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pymc_nefsens.analysis.estimators.statistics import Influence, Statistic
from pymc_nefsens.core.diagnostics import batch_sums, error_of_total, product_sums
from pymc_nefsens.core.memory import BLOCK_VALUES, block_slices

#: A Pareto index above this leaves the usual error of a mean too small.
HEAVY_TAIL = 0.7
_FEWEST_FOR_A_TAIL = 25


class Shifted(NamedTuple):
    """The quantities at fixed draws, with one parameter `shift` above and below its value."""

    above: np.ndarray
    below: np.ndarray
    shift: float


def derivatives(
    statistic: Statistic,
    series: np.ndarray,
    influence: np.ndarray,
    scores: np.ndarray,
    shifted: Mapping[int, Shifted],
) -> tuple[np.ndarray, np.ndarray]:
    """Estimate Cov(g(f), s) + E[∂g(f)/∂λ] and its error, each as (quantity, parameter).

    f is the `series`, s the `scores`, and g the statistic's influence function, so that
    `influence` is g(f). `shifted` holds the parameters, by position, that enter f directly.
    """
    size = series[0].size

    def sums_for(function: Influence, values: np.ndarray) -> np.ndarray:
        sums = product_sums(values, scores)
        for i, (above, below, shift) in shifted.items():
            sums[:, i] += batch_sums(function(above) - function(below)) / (2 * shift)
        return sums

    sums = sums_for(statistic.influence, influence)
    value = sums.sum((2, 3)) / size
    sums -= value[..., None, None] * batch_sums(np.ones(series.shape[1:]))
    for function, correction in statistic.corrections:
        is_influence = function is statistic.influence
        slope = value if is_influence else sums_for(function, function(series)).sum((2, 3)) / size
        sums -= slope[..., None, None] * batch_sums(correction)[:, None]
    return value, error_of_total(sums) / size


def has_heavy_tail(
    influence: np.ndarray, scores: np.ndarray, margin: np.ndarray, is_bounded: np.ndarray
) -> np.ndarray:
    """Tell for which pairs a heavy tail of influence × score could move their mean by `margin`.

    With Pareto index k, a run ten times as long would meet a product 10^k times the largest here,
    and one run in ten has such a draw.

    Where the influence `is_bounded`, the tail is no heavier than the score's. It can look heavier,
    as a rare event or an extreme quantile gives a few draws all the weight.
    """
    abs_influence, abs_scores = (np.abs(x).reshape(len(x), -1) for x in (influence, scores))
    size = abs_influence.shape[1]
    is_heavy = np.zeros(margin.shape, bool)
    largest_reach = 10 * np.outer(abs_influence.max(1), abs_scores.max(1)) / size
    rows, columns = np.nonzero(largest_reach > margin.clip(0))
    if size < _FEWEST_FOR_A_TAIL or not len(rows):
        return is_heavy
    heaviest = np.where(is_bounded[:, None], hill_index(abs_scores), np.inf)
    for block in block_slices(len(rows), size, BLOCK_VALUES):
        pairs = rows[block], columns[block]
        products = abs_influence[pairs[0]] * abs_scores[pairs[1]]
        index = np.minimum(hill_index(products), heaviest[pairs])
        reach = 10 ** np.minimum(index, 1) * products.max(1) / size
        is_heavy[pairs] = (index > HEAVY_TAIL) & (reach > margin[pairs])
    return is_heavy


def hill_index(rows: np.ndarray) -> np.ndarray:
    """Return Hill's estimate of the Pareto index of each row of magnitudes."""
    tail = int(np.sqrt(rows.shape[1]))
    rows = np.partition(rows, -tail - 1)
    cutoff, largest = rows[:, -tail - 1], rows[:, -tail:]
    with np.errstate(divide="ignore", invalid="ignore"):
        index = np.log(largest / cutoff[:, None]).mean(1)
    # A few draws far beyond all others are a tail too thinly sampled to measure.
    return np.where(largest.max(1) > tail * cutoff, 1, index)
