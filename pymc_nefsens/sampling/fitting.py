"""Fitting the proposal to weighted draws from the posterior."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from pymc_nefsens.sampling.proposal import Proposal, term_densities

MAX_TERMS = 24
_GUARD_WEIGHT, _GUARD_FREEDOM, _GUARD_WIDENING = 0.04, 2.0, 4.0
# The chain sticks where the proposal is too thin, so such points count for more in the fit.
_EMPHASIS, _MAX_EMPHASIS = 0.6, 12.0


class Terms(NamedTuple):
    """The weights, centres and scale matrices of a mixture."""

    weight: np.ndarray
    centre: np.ndarray
    scale: np.ndarray

    def merged(self) -> "Terms":
        """Return the single term with the same mean and spread."""
        share = self.weight / self.weight.sum()
        middle = share @ self.centre
        offsets = self.centre - middle
        scale = (share[:, None, None] * self.scale).sum(0) + (offsets.T * share) @ offsets
        return Terms(self.weight.sum(keepdims=True), middle[None], scale[None])


class Evidence(NamedTuple):
    """Points, their log posterior density, and weights that make them a posterior sample."""

    points: np.ndarray
    log_density: np.ndarray
    weights: np.ndarray

    def subset(self, chosen: np.ndarray) -> "Evidence":
        """Return the points where `chosen` is true."""
        return Evidence(*(part.compress(chosen, axis=-1) for part in self))


def terms_from_chains(points: np.ndarray) -> Terms:
    """Give one term to each group of chains that overlap. `points` is (coordinate, chain, draw)."""
    size, chains, draws = points.shape
    centre = points.mean(-1).T
    deviations = points.swapaxes(0, 1) - centre[..., None]
    scale = deviations @ deviations.mT / draws * (1 + np.eye(size) * size / draws)
    offsets = (centre[:, None] - centre)[..., None]
    distances = (offsets * np.linalg.solve(scale[:, None] + scale, offsets)).sum((-1, -2))
    group = (distances < 2 + size / 2).argmax(0)
    each = Terms(np.full(chains, 1 / chains), centre, scale)
    merged = [Terms(*(part[group == g] for part in each)).merged() for g in np.unique(group)]
    return Terms(*map(np.concatenate, zip(*merged, strict=True)))


def as_proposal(terms: Terms) -> Proposal:
    """Make the terms Student-t, and add a wide guard term that covers what they miss."""
    overall = terms.merged()
    guarded = Terms(
        np.append(terms.weight * (1 - _GUARD_WEIGHT), _GUARD_WEIGHT),
        np.concatenate([terms.centre, overall.centre]),
        np.concatenate([terms.scale, overall.scale * _GUARD_WIDENING]),
    )
    return _student(guarded, np.append(_freedom(terms), _GUARD_FREEDOM))


def widened(terms: Terms) -> Proposal:
    """Return a proposal that reaches well into the tails."""
    size = terms.centre.shape[1]
    wide = terms._replace(scale=terms.scale * 5 ** min(1, 3 / size))
    return _student(wide, np.full(terms.weight.size, 3.0))


def refit(
    terms: Terms, evidence: Evidence, independent: float, steps: int, rng: np.random.Generator
) -> Terms:
    """Improve the terms by EM, and split them as far as `independent` points can support."""
    size = len(evidence.points)
    wanted = min(independent // (30 + size * (size + 3)), 2 * terms.weight.size + 1, MAX_TERMS)
    while terms.weight.size < wanted:
        terms = _split_heaviest(terms, rng)
    for _ in range(steps):
        terms = _em_step(terms, evidence)
    return terms


def _freedom(terms: Terms) -> np.ndarray:
    """Light terms lie at the edges, and get heavy tails. These cost more with more coordinates."""
    return 3 + (1 + 2 * terms.centre.shape[1]) * np.sqrt(terms.weight / terms.weight.max())


def _student(terms: Terms, freedom: np.ndarray) -> Proposal:
    size = terms.centre.shape[1]
    cholesky = np.linalg.cholesky(terms.scale * (1 + 1e-10 * np.eye(size)))
    log_height = (
        np.log(terms.weight)
        + gammaln((freedom + size) / 2)
        - gammaln(freedom / 2)
        - size / 2 * np.log(np.pi * freedom)
        - np.log(cholesky.diagonal(axis1=1, axis2=2)).sum(-1)
    )
    whitener = np.linalg.inv(cholesky)
    return Proposal(terms.weight, freedom, terms.centre, cholesky, whitener, log_height)


def _em_step(terms: Terms, evidence: Evidence) -> Terms:
    points, log_density, weights = evidence
    size, lanes = points.shape
    proposal = _student(terms, _freedom(terms))
    spread, shares = np.empty((2, terms.weight.size, lanes))
    term_densities(proposal, points, lanes, spread, shares)
    top = shares.max(0)
    shares = np.exp(shares - top, out=shares)
    totals = shares.sum(0)
    shortfall = log_density - top - np.log(totals)
    shortfall -= weights @ shortfall / weights.sum()
    shares *= np.exp(np.minimum(_EMPHASIS * shortfall, np.log(_MAX_EMPHASIS))) * weights / totals
    mass = shares.sum(-1)
    alive = mass > 1e-4 * mass.max()
    shares, spread, mass = shares[alive], spread[alive], mass[alive]

    # A Student-t gives its distant points less say.
    say = shares / spread * (1 + size / proposal.freedom[alive, None])
    centre = say @ points.T / say.sum(-1, keepdims=True)
    deviations = points - centre[..., None]
    scatter = (deviations * say[:, None]) @ deviations.mT / mass[:, None, None]
    # A term that rests on few points keeps most of its old shape, so that it cannot collapse.
    trust = (mass**2 / np.vecdot(shares, shares))[:, None, None] / (2 * size + 4)
    return Terms(mass / mass.sum(), centre, (trust * scatter + terms.scale[alive]) / (trust + 1))


def _split_heaviest(terms: Terms, rng: np.random.Generator) -> Terms:
    heaviest = int(terms.weight.argmax())
    weight, centre, scale = (np.concatenate([part, part[[heaviest]]]) for part in terms)
    direction = rng.standard_normal(centre.shape[1])
    offset = 0.7 * np.linalg.cholesky(scale[-1]) @ direction / np.linalg.norm(direction)
    pair = [heaviest, -1]
    weight[pair] /= 2
    centre[pair] += [offset, -offset]
    scale[pair] -= np.outer(offset, offset)
    return Terms(weight, centre, scale)
