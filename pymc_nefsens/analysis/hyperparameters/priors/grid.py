"""Integrating each element of a univariate prior on a grid, wherever its mass lies."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.graph.variables import is_simplex
from pymc_nefsens.core.values import Values

#: Returns the log-density of each element, at points with axes (point, ...).
type LogDensity = Callable[[np.ndarray], np.ndarray]

_MOST_ELEMENTS = 300
_TYPICAL_DRAWS, _SCALE_DRAWS = 1000, 100
# Each round splits the cells that hold the most mass, until none holds more than this.
_LARGEST_MASS, _MOST_ROUNDS, _CELLS_PER_ROUND, _PARTS = 0.004, 30, 64, 6


class Grid(NamedTuple):
    """Sorted points and the density at them, both with axes (point, element)."""

    points: np.ndarray
    density: np.ndarray

    def cells(self, integrand: np.ndarray) -> np.ndarray:
        """Integrate between neighbouring points. Over whole numbers, these add up to a sum."""
        return np.diff(self.points, axis=0) * (integrand[1:] + integrand[:-1]) / 2


def typical_values(draws: Draws, names: Iterable[str]) -> Values:
    """Return the posterior medians of some free variables, as a single draw."""
    typical = {}
    for name in names:
        thinned = draws.thin([name], _TYPICAL_DRAWS)[name]
        median = np.partition(thinned, len(thinned) // 2, axis=0)[[len(thinned) // 2]]
        is_weights = is_simplex(draws.model, name)
        typical[name] = median / median.sum(-1, keepdims=True) if is_weights else median
    return typical


def density_at(log_density: LogDensity, points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the density by point and element. It is 0 at a pole, which has no mass.

    A single column of points is dealt out among the elements, which must have a common prior.
    """
    rows = -(-points.size // math.prod(shape))
    logs = log_density(np.resize(points, (rows, *shape))).ravel()[: points.size]
    with np.errstate(over="ignore"):
        density = np.exp(logs.reshape(points.shape))
    return np.where(np.isfinite(density), density, 0)


def prior_grid(
    draws: Draws, name: str, log_density: LogDensity, is_common: bool = False
) -> Grid | None:
    """Return a grid for a variable's prior, or None if it would be large or miss some mass.

    If that prior `is_common` to all the elements, the grid is that of one.
    """
    posterior = draws.thin([name], _SCALE_DRAWS)[name].astype(float)
    posterior = posterior.reshape(len(posterior), -1)[:, : 1 if is_common else None]
    if posterior.shape[1] > _MOST_ELEMENTS:
        return None
    shape, is_discrete = draws.posterior[name].shape[2:], draws.model[name].dtype.startswith("int")
    width = np.maximum(posterior.std(0), is_discrete)
    new = np.median(posterior, 0) + width * np.sinh(np.linspace(-25, 25, 251))[:, None]
    points = density = new[:0]
    fractions = np.arange(1, _PARTS)[:, None, None] / _PARTS
    for _ in range(_MOST_ROUNDS):
        new = new.round() if is_discrete else new
        points = np.vstack([points, new])
        density = np.vstack([density, density_at(log_density, new, shape)])
        order = np.argsort(points, axis=0)
        points, density = (np.take_along_axis(array, order, 0) for array in (points, density))
        grid, gaps = Grid(points, density), np.diff(points, axis=0)
        masses = np.where(is_discrete & (gaps <= 1), 0, grid.cells(density))
        if masses.max() < _LARGEST_MASS:
            break
        heaviest = np.argpartition(masses, -_CELLS_PER_ROUND, axis=0)[-_CELLS_PER_ROUND:]
        starts, lengths = (np.take_along_axis(array, heaviest, 0) for array in (points, gaps))
        new = (starts + fractions * lengths).reshape(-1, points.shape[1])
    return grid if np.allclose(grid.cells(density).sum(0), 1, atol=0.015) else None
