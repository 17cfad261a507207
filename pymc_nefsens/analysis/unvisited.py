"""The posterior mass that another prior would put where the draws never went.

Importance weights, and so Pareto k, know only the draws. Here the model's density is followed along
rays that leave the most extreme draws of a coordinate, and integrated beyond them.
"""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from pymc_nefsens.analysis.fit import Fit
from pymc_nefsens.graph.dependence import Values
from pymc_nefsens.graph.joint import all_finite, total_of

#: Above this share of the new posterior, no estimate is given. Less only widens the error.
LARGEST_UNVISITED_SHARE = 0.05
_MOST_RAYS = 8
#: A tail is this many draws. A ray is a bundle of lines, which pass through a few of them.
_TAIL_DRAWS, _ORIGINS = 24, 6
_MOST_VALUES = 4_000_000
#: The rays run from and to this many posterior standard deviations beyond the draws.
_NEAREST, _FARTHEST = 0.02, 2000
_SAMPLE_SIZE = 128


class Sample(NamedTuple):
    """Points beyond the draws. Their `shares` of a posterior add up to its unvisited mass."""

    values: Values
    #: The draws that the points were reached from.
    positions: np.ndarray
    shares: np.ndarray


def few_of(sample: Sample) -> Sample | None:
    """Return a few points that stand for all, or None if there is no mass."""
    if not sample.shares.sum():
        return None
    # The square root keeps some of the light, distant points, where a quantity may be huge.
    chance = np.sqrt(sample.shares) / np.sqrt(sample.shares).sum()
    kept = np.searchsorted(chance.cumsum(), (np.arange(_SAMPLE_SIZE) + 0.5) / _SAMPLE_SIZE)
    return Sample(
        {name: own[kept] for name, own in sample.values.items()},
        sample.positions[kept],
        chance[kept] / chance[kept].sum() * sample.shares.sum(),
    )


class _Ray(NamedTuple):
    """A quadrature rule for the region beyond the draws of one coordinate, on one side."""

    values: Values
    positions: np.ndarray
    factors: dict[str, np.ndarray]
    #: Added to the sum of the factors, this gives the log of the mass that a point stands for.
    log_volume: np.ndarray

    def mass(self, changed: dict[str, np.ndarray], log_evidence: float = 0.0) -> np.ndarray:
        """Return the mass of each point, with other values for some factors."""
        logs = total_of(self.factors | changed, self.log_volume) - log_evidence
        return np.exp(logs.clip(max=500))


class Unvisited:
    """Builds each ray once, since all but the changed factors are the same for every setting."""

    def __init__(self, fit: Fit) -> None:
        self.fit, self.density = fit, fit.density
        self._rays: dict[tuple[str, int, int], list[_Ray]] = {}

    def sample(
        self,
        variables: Collection[str],
        new_factors: Callable[[Values], dict[str, np.ndarray]],
        log_ratios: np.ndarray,
    ) -> Sample | None:
        """Find what a change adds beyond the draws of some variables, if it adds anything.

        `new_factors` evaluates the changed factors, and `log_ratios` are the draws' log weights.
        """
        if not self.density.is_computable:
            return None
        log_evidence = special.logsumexp(log_ratios) - np.log(log_ratios.size)
        found = []
        for key in self._likeliest(variables, log_ratios.ravel()):
            if key not in self._rays:
                self._rays[key] = self._built(*key)
            # What lies there under the present prior too is ordinary Monte Carlo error.
            gains = [
                (ray.mass(new_factors(ray.values), log_evidence) - ray.mass({})).clip(0)
                for ray in self._rays[key]
            ]
            # A ray that strays from the ridge of the density finds too little, never too much.
            found.append(max(zip(self._rays[key], gains, strict=True), key=lambda g: g[1].sum()))
        if not found:
            return None
        rays, gain = [ray for ray, _ in found], np.concatenate([gain for _, gain in found])
        values = {
            name: np.concatenate([ray.values[name] for ray in rays]) for name in self.fit.free
        }
        positions = np.concatenate([ray.positions for ray in rays])
        return few_of(Sample(values, positions, gain / (1 + gain.sum())))

    @cached_property
    def _draws(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The positions and unconstrained points of as many draws as fit in memory."""
        size = self.fit.chains * self.fit.length
        count = min(size, max(8 * _TAIL_DRAWS, _MOST_VALUES // self.density.parameter_count))
        positions = np.linspace(0, size - 1, count).round().astype(int)
        points = self.density.unconstrained(self.fit.at(positions))
        usable = all_finite(points)
        return positions[usable], {name: own[usable] for name, own in points.items()}

    @cached_property
    def _tails(self) -> dict[tuple[str, int], np.ndarray]:
        """For each variable and side, each element's most extreme draws, the outermost first."""
        size, tails = len(self._draws[0]), {}
        for name in self.density.continuous if size > 2 * _TAIL_DRAWS else ():
            draws = self._draws[1][name].reshape(size, -1).T
            for side in (-1, 1):
                tail = np.argpartition(-side * draws, _TAIL_DRAWS)[:, : _TAIL_DRAWS + 1]
                order = np.argsort(-side * np.take_along_axis(draws, tail, 1))
                tails[name, side] = np.take_along_axis(tail, order, 1)
        return tails

    def _likeliest(
        self, variables: Collection[str], log_ratios: np.ndarray
    ) -> Sequence[tuple[str, int, int]]:
        """Return the variable, side and element of the rays whose draws gain the most weight."""
        log_ratios = log_ratios[self._draws[0]]
        ranked: list[tuple[float, str, int, int]] = []
        for (name, side), tail in self._tails.items():
            if name in variables:
                gains = log_ratios[tail[:, :_ORIGINS]].mean(1)
                ranked += [(gains[i], name, side, i) for i in np.argsort(-gains)[:_MOST_RAYS]]
        return [key[1:] for key in sorted(ranked, reverse=True)[:_MOST_RAYS]]

    def _built(self, name: str, side: int, element: int) -> list[_Ray]:
        """Move one coordinate alone, and with the variables whose location or scale it sets."""
        density, (positions, points) = self.density, self._draws
        coordinate = points[name].reshape(len(positions), -1)[:, element].astype(float)
        tail = self._tails[name, side][element]
        outermost, innermost = coordinate[tail[[0, -1]]]
        origins = tail[np.linspace(2, _TAIL_DRAWS - 2, _ORIGINS).astype(int)]

        count = int(np.clip(_MOST_VALUES / (density.cost * _MOST_RAYS * _ORIGINS), 16, 300))
        within = np.linspace(-abs(outermost - innermost), 0, min(count // 3, 30))
        beyond = (coordinate.std() or 1.0) * np.geomspace(_NEAREST, _FARTHEST, count - len(within))
        ends = np.append(within, beyond)
        distances = np.tile((ends[1:] + ends[:-1]) / 2, _ORIGINS)
        origin, is_beyond = np.repeat(origins, count - 1), distances > 0
        start = {n: own[origin] for n, own in points.items()}
        moved = start | {name: start[name].copy()}
        moved[name].reshape(len(origin), -1)[:, element] = outermost + side * distances

        rays = []
        for there, log_stretch in [(moved, 0.0), *density.carried_along(name, start, moved)]:
            factors, log_jacobian = density.factors(there)
            with np.errstate(all="ignore"):
                log_volume = np.tile(np.log(np.diff(ends)), _ORIGINS) + log_jacobian + log_stretch
                # The tail's probability is known from its draws, and the lines share it equally.
                lines = total_of(factors, log_volume).reshape(_ORIGINS, -1)
                log_volume -= np.repeat(special.logsumexp(lines, 1), count - 1)
            log_volume += np.log(_TAIL_DRAWS / len(positions) / _ORIGINS)
            values = density.constrained(there)
            rays.append(
                _Ray(values, positions[origin], factors, np.where(is_beyond, log_volume, -np.inf))
            )
        return rays
