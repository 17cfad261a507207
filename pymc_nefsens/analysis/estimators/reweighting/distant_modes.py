"""A prior that contradicts the data can give the posterior a second mode, far from every draw.

Shift a vague prior on the mean of a few groups by many of its own sds, and the weights stay nearly
equal. Yet the posterior has left: a huge sd between the groups now explains the data better. No
test of the weights or of a single tail can see this. So such priors are refused, unless the
new posterior is log-concave, and so has one mode.
"""

from functools import cached_property

import numpy as np
from scipy import special

from pymc_nefsens.analysis.perturbation import Perturbation, Setting
from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.graph.density import sum_factors
from pymc_nefsens.core.graph.factors import log_factor
from pymc_nefsens.core.reasons import Reason
from pymc_nefsens.core.values import Values, spaced_positions, take_draws

#: How much more a prior may favour some other point over the draws than the present one does, on
#: the log scale. A normal does so at 5.5 sd. Each element of its variable adds 1.
_LARGEST_PULL = 15
#: If the new prior has lost less than this at the draws, its pull is not worth computing.
_SUSPECT_LOG_RATIO = -5
_SHIFTS, _SHRINKAGES = np.geomspace(1, 1e12, 60), np.geomspace(1e-6, 1, 30)
_CHORDS = 128


class DistantModes:
    """Judges settings by how hard their priors pull away from the draws."""

    def __init__(self, draws: Draws, perturbation: Perturbation) -> None:
        self.draws, self.perturbation = draws, perturbation
        self._scans: dict[str, tuple[Values, np.ndarray, float]] = {}

    def reason(self, setting: Setting, log_ratios: np.ndarray) -> Reason:
        """Return a reason if a setting, with these importance ratios, may have such a mode."""
        draws = self.draws
        is_suspect = np.median(log_ratios) < _SUSPECT_LOG_RATIO and np.isfinite(log_ratios).any()
        if not is_suspect or draws.missed_share is not None:  # That searches for modes.
            return ""
        log_evidence = special.logsumexp(log_ratios) - np.log(draws.size)
        variables = self.perturbation.variables(setting)
        for name in filter(variables.__contains__, draws.density.continuous):
            if name not in self._scans:
                points, log_volumes = _scan(draws.test_points, name)
                old_peak = _peak(log_factor(draws.model, name, points) + log_volumes)
                self._scans[name] = points, log_volumes, old_peak
            points, log_volumes, old_peak = self._scans[name]
            if (new := self.perturbation.log_factors(points, setting).get(name)) is None:
                continue
            # A prior that is merely wider loses as much at its peak as it does at the draws.
            pull = _peak(new + log_volumes) - old_peak - log_evidence
            if pull > _LARGEST_PULL + points[name][0].size and not self._has_one_mode(setting):
                return "that prior contradicts the data so far that another mode may take over"
        return ""

    def _has_one_mode(self, setting: Setting) -> bool:
        """Tell whether the new log-density is concave along some long chords.

        A single parameter passes too, since `UnvisitedMass` sees the whole of its line.
        """
        density = self.draws.density
        if not density.is_computable or density.continuous != self.draws.free:
            return False
        if density.parameter_count == 1:
            return True
        values, factors, log_jacobian = self._chords
        factors = factors | self.perturbation.log_factors(values, setting)
        near, middle, far = sum_factors(factors, log_jacobian).reshape(3, -1)
        return not (middle < (near + far) / 2 - 0.01 - 1e-6 * abs(far)).any()

    @cached_property
    def _chords(self) -> tuple[Values, dict[str, np.ndarray], np.ndarray]:
        """The starts, middles and ends of chords from some draws, each in a few variables."""
        draws, density, rng = self.draws, self.draws.density, np.random.default_rng(0)
        start = density.unconstrained(draws.at(spaced_positions(draws.size, _CHORDS)))
        lengths, points = np.geomspace(3, 300, min(draws.size, _CHORDS)), {}
        for name, x in start.items():
            scales = lengths * (rng.random(len(x)) < 2 / max(len(start), 3))
            move = (scales * (x.std(0) * rng.normal(size=x.shape)).T).T
            points[name] = np.concatenate([x, x + move / 2, x + move])
        return density.constrained(points), *density.factors(points)


def _scan(values: Values, name: str) -> tuple[Values, np.ndarray]:
    """Return a draw with one variable shrunk towards 0 or shifted, and the change in log volume.

    The volume keeps a pole at 0, as a vague gamma has, from counting as a pull.
    """
    x, sd = values[name][:1], values[name].std(0)
    column = (-1, *[1] * sd.ndim)
    shifts = np.append(-_SHIFTS, _SHIFTS).reshape(column) * sd
    moved = np.concatenate([x, _SHRINKAGES.reshape(column) * x, x + shifts])
    log_volumes = np.r_[0, x.size * np.log(_SHRINKAGES), np.zeros(len(shifts))]
    return take_draws(values, np.zeros(len(moved), int)) | {name: moved}, log_volumes


def _peak(log_density: np.ndarray) -> float:
    return float(log_density.max(where=np.isfinite(log_density), initial=-np.inf))
