"""The Bhattacharyya coefficient ∫√(pq) between a prior p and the prior q at another setting.

If a hyperparameter is a natural parameter of an exponential family, √(pq) is that coefficient times
the density halfway between the two, so any one point gives it exactly. This covers vague priors and
multivariate ones. Other univariate priors are integrated on a grid, and the rest judged by steps.
"""

from functools import cached_property, partial

import numpy as np

from pymc_nefsens.analysis.hyperparameters.density import element_log_density
from pymc_nefsens.analysis.hyperparameters.description import Numbers, ParametrizedFactor
from pymc_nefsens.analysis.hyperparameters.exact_information import natural_power
from pymc_nefsens.analysis.hyperparameters.naming import Catalog, Entry
from pymc_nefsens.analysis.hyperparameters.numerical_information import degrees_of_freedom
from pymc_nefsens.analysis.hyperparameters.priors.grid import (
    Grid,
    density_at,
    prior_grid,
    typical_values,
)
from pymc_nefsens.analysis.hyperparameters.steps import default_steps
from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.graph.distribution import BOUNDS, Kind
from pymc_nefsens.core.values import spaced_positions

# Beyond this, the difference of two log-densities has too few digits.
_LARGEST_LOG_DENSITY = 1e12


class Overlaps:
    """Compares the priors of a model with others, at typical values of their parents."""

    def __init__(self, draws: Draws, catalog: Catalog) -> None:
        self.draws, self.catalog = draws, catalog
        self._priors: dict[ParametrizedFactor, _Prior] = {}
        self._steps: dict[Entry, float] = {}

    def coefficient(self, entry: Entry, value: float, changes: Numbers) -> float:
        """Return the median over the elements that `changes` affects, or NaN without a prior."""
        factors = self.catalog.description.factors_of([entry.hyperparameter])
        priors = [self._prior(factor) for factor in factors if factor.prior is not None]
        if not priors or not changes:
            return 1.0 if priors else np.nan
        by_element = []
        with np.errstate(all="ignore"):
            for prior in priors:
                found = prior.by_midpoint(entry, changes)
                found = prior.by_grid(changes) if found is None else found
                if found is None:
                    return self._by_steps(entry, value, prior)
                by_element += found.tolist()
        return min(1.0, float(np.median(by_element or 1.0)))

    def _prior(self, factor: ParametrizedFactor) -> "_Prior":
        if factor not in self._priors:
            self._priors[factor] = _Prior(self.draws, self.catalog, factor)
        return self._priors[factor]

    def _by_steps(self, entry: Entry, value: float, prior: "_Prior") -> float:
        """Return the coefficient of two normals that are as many sds apart as this is steps."""
        if entry.no_derivative:
            return np.nan
        if entry not in self._steps:
            self._steps[entry] = default_steps(self.draws, self.catalog, [entry])[entry.name]
        distance = value - entry.value
        if prior.needs_positive(entry):
            distance = entry.value * np.log(max(value, 0) / entry.value)
        return float(np.exp(-np.square(distance / self._steps[entry]) / 8))


class _Prior:
    """One prior, with its parents held fixed. A method returns None if it does not apply."""

    def __init__(self, draws: Draws, catalog: Catalog, factor: ParametrizedFactor) -> None:
        self.draws, self.catalog, self.factor = draws, catalog, factor
        self.parents = typical_values(draws, factor.parents)
        self.point = draws.test_points[factor.name][:1]
        self._grids: dict[bool, Grid | None] = {}

    def log_density(self, points: np.ndarray, changes: Numbers) -> np.ndarray:
        values = {
            n: np.broadcast_to(v, (len(points), *v.shape[1:])) for n, v in self.parents.items()
        }
        values[self.factor.name] = points
        numbers = {**self.catalog.numbers, **changes}
        return element_log_density(self.catalog.model, self.factor, values, numbers)

    @cached_property
    def present(self) -> np.ndarray:
        return self.log_density(self.point, {})

    def _is_common(self, changes: Numbers) -> bool:
        """Tell whether all the elements have the same density, at a draw of each of several."""
        if self.point.size == 1:
            return True
        tried = self.point.flat[spaced_positions(self.point.size, 8)]
        points = np.multiply.outer(tried, np.ones(self.point.shape[1:]))
        logs = self.log_density(points, changes).reshape(len(points), -1)
        return bool((logs == logs[:, :1]).all())

    def by_midpoint(self, entry: Entry, changes: Numbers) -> np.ndarray | None:
        h = entry.hyperparameter
        if (power := natural_power(self.catalog.model, self.factor, h)) is None:
            return None
        halfway = ((self.catalog.numbers[h] ** power + changes[h] ** power) / 2) ** (1 / power)
        new, middle = (self.log_density(self.point, c) for c in (changes, {h: halfway}))
        if not (np.abs([self.present, new, middle]) < _LARGEST_LOG_DENSITY).all():
            return None
        logs = ((self.present + new) / 2 - middle)[(new != self.present) | (middle != new)]
        if (logs >= 0).any():  # The density is not normalised, as PyMC's LKJCorr is not.
            return None
        return np.exp(logs / degrees_of_freedom(self.catalog, self.factor, entry))

    def by_grid(self, changes: Numbers) -> np.ndarray | None:
        if self.factor.batch_ndim < self.point.ndim - 1:
            return None
        is_common = self._is_common({}) and self._is_common(changes)
        if is_common not in self._grids:
            present = partial(self.log_density, changes={})
            self._grids[is_common] = prior_grid(self.draws, self.factor.name, present, is_common)
        if (grid := self._grids[is_common]) is None:
            return None
        log_density = partial(self.log_density, changes=changes)
        new = density_at(log_density, grid.points, self.point.shape[1:])
        shared = grid.cells(np.sqrt(grid.density) * np.sqrt(new)).sum(0)
        return (shared / grid.cells(grid.density).sum(0))[(new != grid.density).any(0)]

    def needs_positive(self, entry: Entry) -> bool:
        """Tell whether an entry is positive, and the prior has no density at its negative."""
        h = entry.hyperparameter
        if entry.value <= 0 or h.kind in (*BOUNDS, Kind.SIMPLEX, Kind.PROBABILITY):
            return False
        mirrored = np.array(self.catalog.numbers[h])
        mirrored.flat[entry.positions] *= -1
        return not np.isfinite(self.log_density(self.point, {h: mirrored})).all()
