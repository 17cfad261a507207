"""Carry draws into the region that opens when the bound of a prior moves outward.

The quarter of the draws nearest to the bound are stretched, so that the old bound lands on the new
one. The moved draws are then an importance sample of the whole new support. The stretch grows with
the fourth power of a draw's approach to the bound, so a posterior that lies far from it stays put.
"""

import numpy as np
from scipy import special

from pymc_nefsens.analysis.estimators.reweighting.moment_matching import MovedDraws
from pymc_nefsens.analysis.perturbation import MovedBound, Perturbation, Setting
from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.graph.density import sum_factors
from pymc_nefsens.core.graph.factors import factor_inputs, log_factor
from pymc_nefsens.core.memory import MEMORY_VALUES
from pymc_nefsens.core.values import Values, spaced_positions, take_draws

_STRETCHED_SHARE, _POWER = 0.25, 4
#: A stretch by less than this share changes no figure, and is not worth computing the likelihood.
_NEGLIGIBLE_STRETCH = 1e-4
#: Only this share of the draws may move by more than that many posterior standard deviations.
_LARGEST_FAR_SHARE, _LARGEST_SHIFT = 0.002, 0.5
_SCANNED_POINTS = 128


class Widening:
    """The draws under a setting that moves bounds outward, with its plain `log_ratios`."""

    def __init__(
        self, draws: Draws, perturbation: Perturbation, setting: Setting, log_ratios: np.ndarray
    ) -> None:
        self.draws, self.perturbation, self.setting = draws, perturbation, setting
        #: False if the support grows in some other way, or if the draws would have to go so far
        #: that the other variables would need to follow.
        self.is_possible = self.is_moved = False
        fits_memory = draws.size * draws.density.parameter_count <= 4 * MEMORY_VALUES
        if not (draws.density.is_computable and fits_memory):
            return
        values = draws.load(draws.free)
        self.bounds = perturbation.widened_bounds(values, setting)
        moved, log_stretch, is_far = dict(values), np.zeros(draws.size), np.zeros(draws.size, bool)
        for bound in self.bounds:
            x = moved[bound.variable]
            if x.dtype.kind != "f":  # Whole numbers cannot be stretched, so they must lie far off.
                is_far |= (bound.side * (bound.old - x) <= 2 * x.std(0)).any()
                continue
            moved[bound.variable], logs = _stretch(x, bound)
            log_stretch += logs.reshape(draws.size, -1).sum(1)
            is_shifted = abs(moved[bound.variable] - x) > _LARGEST_SHIFT * x.std(0)
            is_far |= is_shifted.reshape(draws.size, -1).any(1)
        if not self.bounds or is_far.mean() > _LARGEST_FAR_SHARE:
            return
        ratios, rows = log_ratios.flatten(), np.flatnonzero(log_stretch)
        if rows.size:
            old = self._log_density(take_draws(values, rows)) - ratios[rows]
            ratios[rows] = self._log_density(take_draws(moved, rows)) + log_stretch[rows] - old
        self.is_possible, self.is_moved = True, bool(rows.size)
        self.moved = MovedDraws(
            moved, np.where(np.isnan(ratios), -np.inf, ratios).reshape(draws.shape)
        )

    def _log_density(self, values: Values) -> np.ndarray:
        """Return the new log-density, without the factors that neither change nor see a move."""
        model, variables = self.draws.model, {bound.variable for bound in self.bounds}
        factors = self.perturbation.log_factors(values, self.setting)
        for name, inputs in factor_inputs(model).items():
            if name not in factors and variables.intersection(inputs):
                factors[name] = log_factor(model, name, values)
        return sum_factors(factors, np.zeros(1))

    def unreached_share(self) -> float:
        """Estimate the share of the new posterior between the moved draws and the new bounds.

        Another mode may lie there. Some draws are each put at one point of that gap, in one
        element, and their densities are compared with those that they had.
        """
        usable = np.flatnonzero(np.isfinite(self.moved.log_ratios))
        rows = usable[spaced_positions(usable.size, _SCANNED_POINTS)]
        start, places = take_draws(self.moved.values, rows), np.arange(len(rows))
        present, logs = self._log_density(start), []
        for variable, side, _, new in self.bounds:
            x = self.moved.values[variable].reshape(self.draws.size, -1)
            element = np.random.default_rng(0).integers(x.shape[1], size=len(rows))
            reach = (side * x).max(0)[element]
            ends = side * np.broadcast_to(new, self.moved.values[variable].shape)[rows]
            gap = (ends.reshape(len(rows), -1)[places, element] - reach).clip(1e-300)
            scanned = start[variable].copy()
            scanned.reshape(len(rows), -1)[places, element] = side * (
                reach + gap * (places + 0.5) / len(rows)
            )
            try:
                rise = self._log_density({**start, variable: scanned}) - present
            except IndexError:  # The variable is an index, which the model cannot take further.
                return 1.0
            # A draw stands for a width of about 2.5 sd.
            width = np.maximum(2.5 * x.std(0)[element], x.dtype.kind != "f")
            logs.append(rise + np.log(x.shape[1] * gap / (width * len(rows))))
        return float(special.expit(special.logsumexp(logs)))


def _stretch(x: np.ndarray, bound: MovedBound) -> tuple[np.ndarray, np.ndarray]:
    """Return the moved values, and the logarithm of the map's slope at each."""
    distance, added = bound.side * (bound.old - x), (bound.side * (bound.new - bound.old)).clip(0)
    # All elements share one map, which keeps their order and any symmetry between them.
    zone = np.quantile(distance, _STRETCHED_SHARE)
    approach = (1 - distance / zone).clip(0)
    stretch = _POWER * added / zone * approach ** (_POWER - 1)
    is_moved = stretch > _NEGLIGIBLE_STRETCH
    return x + is_moved * bound.side * added * approach**_POWER, is_moved * np.log1p(stretch)
