"""A normal mean with known sd, whose ranges have closed forms."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
from scipy import optimize, stats

from tests.analysis.exact_posteriors import posterior

SIZE = (4, 10_000)


@dataclass
class NormalMean:
    """One observation `y` with sd 1 of `d`, whose prior is Normal(0, `scale`)."""

    y: float
    scale: float

    def posterior(self, mu=0.0, sigma=None):
        sigma = self.scale if sigma is None else sigma
        precision = 1 + sigma**-2
        return stats.norm((self.y + mu / sigma**2) / precision, precision**-0.5)

    def fit(self, size=SIZE, seed=0):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("d", 0, self.scale), 1, observed=self.y)
        return posterior(d=self.posterior().rvs(size, random_state=seed)), model

    def move(self, **prior):
        return largest_move(self.posterior(), self.posterior(**prior))

    def flips_at(self, level, name, low, high):
        """The value of `mu` or `sigma` at which P(d > 0) is `level`."""
        return optimize.brentq(lambda x: self.posterior(**{name: x}).sf(0) - level, low, high)


def largest_move(old, new):
    """How far the mean or an end of the interval lies from its old place, in old spreads."""
    here, there = (np.array([x.mean(), *x.ppf([0.025, 0.975])]) for x in (old, new))
    return np.abs(there - here).max() / min(old.std(), (here[2] - here[1]) / 3.92)


class OnGrid:
    """A posterior on a fine grid, with the methods of SciPy's distributions that the tests use."""

    def __init__(self, grid, log_density):
        mass = np.exp(log_density - log_density.max()) * np.gradient(grid)
        self.grid, self.mass = grid, mass / mass.sum()

    def mean(self):
        return self.mass @ self.grid

    def std(self):
        return np.sqrt(self.mass @ (self.grid - self.mean()) ** 2)

    def ppf(self, levels):
        return np.interp(levels, self.mass.cumsum() - self.mass / 2, self.grid)

    def rvs(self, size=SIZE, seed=0):
        return self.ppf(np.random.default_rng(seed).random(size))
