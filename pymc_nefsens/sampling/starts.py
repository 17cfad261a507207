"""Dispersed starting states that tend to lie near different modes."""

import numpy as np

from pymc_nefsens.numerics import array_math
from pymc_nefsens.sampling.compression import unit_means
from pymc_nefsens.sampling.posterior import (
    COUNT,
    CUMULANT,
    FIELDS,
    LOG_W,
    PARAMETERS,
    THETA,
    Posterior,
    T,
    U,
)

_TRIES = 4
_EMPTY = -100.0


def dispersed_states(
    posterior: Posterior, rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Seed the means as greedy k-means++ does, with the family's deviance for a distance."""
    k, family, p = posterior.k, posterior.family, posterior.p
    occupied = _occupied(posterior)
    count, u = occupied.size, unit_means(posterior, rows)
    theta, cumulant, _ = family.natural(array_math, u, p)
    fit = np.outer(theta, family.mean(array_math, u, p)) - cumulant[:, None]
    deviance = (fit.diagonal() - fit).clip(0) * np.where(rows[T] > 0, rows[T], 1)
    # Some starts count rare values for more, so that a small, distant cluster is found too.
    mass = rows[COUNT] ** np.resize([1, 1, 0.5], (count, 1))
    # Capping the deviance stops a few very distant rows from attracting every mean.
    cap = np.resize([deviance.max() + 1, 50.0], (count, 1))

    starts, seeds = np.arange(count), np.zeros((count, k), np.intp)
    for turn in range(k if k < 4 else 3 * k):
        # Once all are placed, each in turn may move to wherever it is needed more.
        j = turn % k
        others = np.delete(seeds[:, : max(turn, j + 1)], j, axis=1)
        nearest = np.minimum(cap, deviance[others].min(1, initial=np.inf))
        odds = (mass * (nearest + 1e-9)).cumsum(-1)
        tries = (odds[:, None] < rng.random((count, _TRIES, 1)) * odds[:, None, -1:]).sum(-1)
        if turn >= k:
            tries[:, 0] = seeds[:, j]
            tries[::4] = seeds[::4, j, None]
        loss = np.minimum(nearest[:, None], deviance[tries]) @ mass[..., None]
        seeds[:, j] = np.where(j < occupied, tries[starts, loss.argmin(1).ravel()], seeds[:, 0])

    order = u[seeds].argsort()
    seeds = np.take_along_axis(seeds, order, -1)
    states = np.empty((count, FIELDS, k))
    states[:, LOG_W] = np.where(order < occupied[:, None], 0, _EMPTY) - np.log(occupied[:, None])
    states[:, U], states[:, THETA], states[:, CUMULANT] = u[seeds], theta[seeds], cumulant[seeds]
    states[:, PARAMETERS:] = posterior.priors[
        :, np.argsort(posterior.priors[1] / posterior.priors[2])
    ]
    for state in states[1::2]:
        state[PARAMETERS:] = rng.permutation(state[PARAMETERS:], axis=1)
    return states


def _occupied(posterior: Posterior) -> np.ndarray:
    """Return how many components hold data in each start.

    A small delta puts much of the mass where components are empty. Sweeps over many observations
    would take too long to empty one, so some starts begin there.
    """
    k = posterior.k
    every = np.full(4 + 2 * min(k, 6), k)
    if k == 1 or posterior.priors[0].min() >= 0.5:
        return every
    return np.append(every, np.linspace(1, k - 1, min(2 * k - 2, 20)).round().astype(int))


def spread_out(positions: np.ndarray) -> list[int]:
    """Order the rows so that each is as far as possible from those before it."""
    scaled = positions / (positions.std(0) + 1e-300)
    distances = np.linalg.norm(scaled[:, None] - scaled, axis=-1)
    order = [0]
    for _ in positions[1:]:
        order.append(int(distances[order].min(0).argmax()))
    return order
