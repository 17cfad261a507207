"""Posterior mass that the draws did not visit, and the error that it adds to derivatives.

A short run may miss a region of little mass that carries much of a derivative, such as that in
which a mixture's component is nearly empty. Short Metropolis chains, the walkers, reach it by
sampling a tempered posterior, and importance weights give its mass. `reweighting.unvisited` deals
with the mass that only another prior would put beyond the draws.
"""

from functools import cache

import numpy as np
import xarray as xr
from scipy import special

from pymc_nefsens.analysis.estimators.importance import UnvisitedPoints
from pymc_nefsens.analysis.estimators.statistics import Statistic
from pymc_nefsens.analysis.perturbation import Perturbation, Scores
from pymc_nefsens.analysis.quantities import Quantities
from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.graph.density import all_finite
from pymc_nefsens.core.memory import BLOCK_VALUES
from pymc_nefsens.core.values import Values, flatten_draws, take_draws

#: Longer runs seldom miss what matters, and in more dimensions a random walk gets nowhere.
_MOST_DRAWS, _MOST_PARAMETERS = 25_000, 32
#: Limits the time taken, in units of `JointDensity.cost`, by deciding the number of walkers.
_MOST_COST = 20_000_000
_FEWEST_WALKERS, _MOST_WALKERS = 64, 160
_STEPS, _KEPT_STEPS = 32, 16
#: Tempering lowers the typical log-density by about this much.
_DEPTH = 6


class UnvisitedBias:
    """What points beyond the draws would add to the derivatives."""

    def __init__(
        self,
        points: UnvisitedPoints,
        quantities: Quantities,
        scores: Scores,
        perturbation: Perturbation,
    ) -> None:
        self._quantity = cache(lambda name: quantities.at(name, points.values, points.positions).T)
        means = np.concatenate(
            [_without_boundary(scores, b).mean((1, 2)) for b in scores.slices(BLOCK_VALUES)]
        )
        distant = perturbation.scores(quantities.draws.with_values(points.values))
        centered = _without_boundary(distant, slice(0, distant.width))[:, 0] - means[:, None]
        self._weighted_scores = np.where(np.isfinite(centered), centered, 0) * points.shares

    def of_derivatives(
        self, name: str, columns: slice, statistic: Statistic, block: slice
    ) -> np.ndarray:
        """Return the bias for some columns of a quantity and a block of parameters."""
        influence = statistic.influence(self._quantity(name)[columns, None])[:, 0]
        return np.where(np.isfinite(influence), influence, 0) @ self._weighted_scores[block].T


def _without_boundary(scores: Scores, block: slice) -> np.ndarray:
    return scores.boundary.removed_from(scores.read(block), block)


def explore_beyond_draws(draws: Draws) -> UnvisitedPoints | None:
    """Return points at which some free variable lies outside the range of its draws."""
    density = draws.density
    if draws.size > _MOST_DRAWS or not 0 < density.parameter_count <= _MOST_PARAMETERS:
        return None
    walkers = min(_MOST_WALKERS, _MOST_COST // (_STEPS * density.cost))
    can_walk = density.continuous and density.is_computable
    if min(draws.size, walkers) < _FEWEST_WALKERS or not can_walk:
        return None
    visited = draws.thin(draws.free, draws.size)
    reached = _sample_tempered(draws, density.unconstrained(visited), walkers)
    if reached is None:
        return None
    # A point that is only another labelling of a visited one does not count.
    posterior = draws.with_values(reached.values).posterior[draws.free]
    idata = xr.DataTree.from_dict({"posterior": posterior})
    values = flatten_draws(draws.labeling.apply(idata, draws.model)["posterior"].to_dataset())
    is_beyond = np.zeros(len(reached.shares), bool)
    for name in density.continuous:
        nearest = values[name].clip(visited[name].min(0), visited[name].max(0))
        # A walker that is still on an outermost draw may differ from it by rounding.
        is_outside = ~np.isclose(nearest, values[name], rtol=1e-12, atol=0, equal_nan=True)
        is_beyond |= is_outside.reshape(len(is_outside), -1).any(1)
    # Tempering oversamples the tails, so a large weight there means a walker that cannot move, as
    # in the neck of a funnel.
    shares = reached.shares.clip(max=2 / len(is_beyond))
    return UnvisitedPoints(values, reached.positions, shares * is_beyond).resample()


def _sample_tempered(draws: Draws, points: Values, walkers: int) -> UnvisitedPoints | None:
    """Run walkers on the tempered density. A step is a scaled difference of two of the `points`."""
    density, rng = draws.density, np.random.default_rng(0)
    columns = [points[name].reshape(len(points[name]), -1) for name in density.continuous]
    flat, usable = np.hstack(columns, dtype=float), np.flatnonzero(all_finite(points))
    if len(usable) < _FEWEST_WALKERS:
        return None
    power = 1 / (1 + 2 * _DEPTH / flat.shape[1])
    # Walkers start far out, by Mahalanobis distance, as a tempered normal density would put them.
    whitened, _ = np.linalg.qr(flat[usable] - flat[usable].mean(0))
    outer_first = usable[np.argsort(-np.sum(whitened**2, 1), kind="stable")]
    origins = outer_first[(rng.random(walkers) ** (1 / power) * len(usable)).astype(int)]

    def as_points(rows: np.ndarray) -> Values:
        """Split rows into variables. Those that are not continuous stay as they started."""
        result = take_draws(points, np.resize(origins, len(rows)))
        for name in density.continuous:
            part, rows = np.split(rows, [result[name][0].size], axis=1)
            result[name] = part.reshape(result[name].shape)
        return result

    state = flat[origins]
    logp, trace = density.log_density(as_points(state)), []
    for _ in range(_STEPS):
        first, second = flat[rng.choice(usable, (2, walkers))]
        scale = rng.lognormal(0, 0.6, (walkers, 1)) / np.sqrt(flat.shape[1] * power)
        proposal = state + scale * (first - second)
        new_logp = density.log_density(as_points(proposal))
        with np.errstate(invalid="ignore"):
            accepted = -rng.exponential(size=walkers) < power * (new_logp - logp)
        state = np.where(accepted[:, None], proposal, state)
        logp = np.where(accepted, new_logp, logp)
        trace.append((state, logp))

    states, logp = map(np.concatenate, zip(*trace[-_KEPT_STEPS:], strict=True))
    values = density.constrained(as_points(states))
    # A point that rounds onto the edge of its space has no score.
    kept = np.isfinite(logp) & all_finite(density.unconstrained(values))
    if not kept.any():
        return None
    shares = special.softmax((1 - power) * logp[kept])
    return UnvisitedPoints(take_draws(values, kept), np.resize(origins, len(states))[kept], shares)
