"""The posterior in the form that the compiled code reads: two tables of floats.

Rows of data have the fields `X`, `T`, `COUNT` and `SIDE`. Uncensored rows come first.

A state has one column per component, in ascending order of the mean. Its first four fields are
the component's parameters, and the rest say which label, and so which prior, it carries now.
The likelihood ignores labels, so moves on the parameters need cover only one of the k! modes.
"""

from typing import NamedTuple

import numpy as np

from pymc_nefsens.families import Family, Gamma, Normal
from pymc_nefsens.graph.conjugate import ConjugateMixture
from pymc_nefsens.observations import AT_LEAST, AT_MOST, EXACT
from pymc_nefsens.sampling.compiled import Formulas, pointers, step

X, T, COUNT, SIDE = range(4)
LOG_W, U, THETA, CUMULANT, DELTA, A, M, LABEL = range(8)
PARAMETERS, FIELDS = 4, 8


class Posterior(NamedTuple):
    """Grouped data and priors. A mean is `origin + scale * family.mean(u)`."""

    family: type[Family]
    p: float
    rows: np.ndarray
    priors: np.ndarray
    origin: float
    scale: float

    @property
    def k(self) -> int:
        """The number of components."""
        return self.priors.shape[1]

    @property
    def exchangeable(self) -> bool:
        """Whether all components have the same prior."""
        return not np.ptp(self.priors[:-1], axis=1).any()

    @property
    def formulas(self) -> Formulas:
        """The family's compiled formulas."""
        return Formulas(self.p, *pointers(self.family, bool(self.rows[SIDE, -1])))


def prepare(mixture: ConjugateMixture) -> Posterior:
    """Group tied rows, and put the data in the form that is cheapest and most exact to sum."""
    family, p, mu0 = mixture.family, mixture.parameter, mixture.mu0
    x, t, count, side = mixture.data
    low, high = family.bounds(p)
    certain = ((side == AT_LEAST) & (x <= low * t)) | ((side == AT_MOST) & (x >= high * t))
    rows = np.stack([x, t, np.where(certain, 0, count), side])

    origin, scale = 0.0, 1.0
    if issubclass(family, Normal):
        # Far from the origin, x θ and M would cancel badly.
        origin, scale, p = float(np.median(x / t)), p, 1.0
        rows[X], mu0 = (x - t * origin) / scale, (mu0 - origin) / scale
    if issubclass(family, Gamma):
        # An exponential survival is exp(x θ): the likelihood of a row with no exposure.
        rows[np.ix_([T, SIDE], (side == AT_LEAST) & (p * t == 1))] = 0
    if mixture.k == 1:
        exact = rows[SIDE] == EXACT
        totals = [*(rows[[X, T]][:, exact] @ rows[COUNT, exact]), 1, EXACT]
        rows = np.column_stack([totals, rows[:, ~exact]])

    priors = np.stack([mixture.delta, mixture.m * mu0, mixture.m, np.arange(mixture.k)])
    return Posterior(family, p, _group(rows), priors, origin, scale)


def _group(rows: np.ndarray) -> np.ndarray:
    rows = rows.compress(rows[COUNT] > 0, axis=1)
    if not rows.size:
        return np.array([[0.0], [0.0], [1.0], [EXACT]])  # A row that says nothing.
    keys = [key for key in (rows[T], rows[SIDE], np.abs(rows[SIDE])) if np.ptp(key)]
    rows = rows.take(np.lexsort([rows[X], *keys]) if keys else np.argsort(rows[X]), axis=1)
    starts = np.flatnonzero(np.diff(rows[[X, T, SIDE]], prepend=np.nan).any(axis=0))
    grouped = rows.take(starts, axis=1)
    grouped[COUNT] = np.add.reduceat(rows[COUNT], starts)
    return grouped


@step
def count_exact(rows: np.ndarray) -> int:
    """Return how many rows come before the censored ones."""
    exact = rows.shape[1]
    while exact and rows[SIDE, exact - 1] != EXACT:
        exact -= 1
    return exact
