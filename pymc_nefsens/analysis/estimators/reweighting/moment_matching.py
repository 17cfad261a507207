"""Move the draws towards a distant posterior before weighting them (Paananen et al. 2021).

An affine map of the unconstrained draws gives them their own weighted mean and spread. The moved
draws have a known density, so they are again an importance sample, and a better one. Their weights
need the likelihood, which plain reweighting does not.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from pymc_nefsens.analysis.estimators.importance import smooth_weights
from pymc_nefsens.analysis.perturbation import Perturbation, Setting
from pymc_nefsens.core.draws import Draws, Labeling
from pymc_nefsens.core.graph.density import sum_factors
from pymc_nefsens.core.memory import MEMORY_VALUES
from pymc_nefsens.core.reasons import Reason
from pymc_nefsens.core.values import Values

#: The draws stop moving once their weights' effective sample size is this share of their number.
_GOOD_SHARE = 0.9
#: Weights that keep less than this share are tempered before moments are taken from them.
_LEAST_SHARE = 0.1
_MOST_MOVES = 40
_INFLATION = 1.25
#: A covariance matrix is matched only with this many effective draws for each parameter.
_DRAWS_PER_PARAMETER = 20
#: The moved draws are used only with this many.
_LEAST_DRAWS_PER_PARAMETER = 10
#: Work is counted as draws times `JointDensity.cost`, of which a core does about 2e8 a second.
_MOST_WORK = 2e9
#: A model is too large if that would not pay for this many moves.
_FEWEST_MOVES = 20


class MovedDraws(NamedTuple):
    """New `values` of the free variables, and their log importance ratios by chain."""

    values: Values
    log_ratios: np.ndarray


class _Proposal(NamedTuple):
    """Moved draws, with what their weights share under every setting."""

    #: The continuous coordinates as (draw, coordinate), and the log-density that they come from.
    matrix: np.ndarray
    log_density: np.ndarray
    values: Values
    factors: dict[str, np.ndarray]
    log_jacobian: np.ndarray


class MomentMatcher:
    """Each call starts where the last one ended, so that a series of near settings costs little."""

    def __init__(self, draws: Draws, perturbation: Perturbation) -> None:
        self.draws, self.density, self.perturbation = draws, draws.density, perturbation
        self.restart()

    @cached_property
    def reason(self) -> Reason:
        """Why these draws cannot be moved."""
        draws, density = self.draws, self.density
        if not density.is_computable or not density.continuous:
            return "moment matching needs a likelihood and continuous parameters"
        if type(draws.labeling) is not Labeling or draws.periods:
            return "moment matching could move draws into another labelling, or round a circle"
        is_large = 4 * draws.size * density.parameter_count > MEMORY_VALUES
        if is_large or _FEWEST_MOVES * draws.size * density.cost > _MOST_WORK:
            return "the model is too large for moment matching"
        if not np.isfinite(self._unmoved.log_density).all():
            return "moment matching needs draws that have not rounded onto the edge of their space"
        return ""

    def poor_match_reason(self, ess: float) -> Reason:
        """Refuse draws that no affine map could fit, as in a funnel, since their errors mislead.

        So do those of few effective draws for each parameter: the map was fitted to them.
        """
        needed = _LEAST_DRAWS_PER_PARAMETER * self.density.parameter_count
        least = np.clip(needed, 0.5 * self.draws.size, 0.8 * self.draws.size)
        return f"moment matching leaves only {ess:.0f} effective draws" if ess < least else ""

    def restart(self, work: float | None = None) -> None:
        """Start again from the original draws, and stop moving them after this much `work`."""
        self._latest: _Proposal | None = None
        self._work_left = work or _MOST_WORK

    def match(self, setting: Setting) -> MovedDraws:
        """Move the draws for as long as that improves their weights."""
        proposal = self._latest or self._unmoved
        ratios = self._log_ratios(proposal, setting)
        for _ in range(_MOST_MOVES):
            if not 0 < _effective_share(ratios) < _GOOD_SHARE or self._work_left <= 0:
                break
            for matrix, log_determinant in _affine_moves(proposal.matrix, ratios):
                moved = self._propose(matrix, proposal.log_density - log_determinant)
                self._work_left -= self.draws.size * self.density.cost
                moved_ratios = self._log_ratios(moved, setting)
                if _is_better(moved_ratios, ratios):
                    proposal, ratios = moved, moved_ratios
                    break
            else:
                break
        if _effective_share(ratios) > _LEAST_SHARE:
            self._latest = proposal
            if smooth_weights(ratios).reason:
                # An affine map keeps the draws' shape, whose tail may be too short for the target.
                matrix, center = proposal.matrix, proposal.matrix.mean(0)
                log_density = proposal.log_density - matrix.shape[1] * np.log(_INFLATION)
                proposal = self._propose(center + _INFLATION * (matrix - center), log_density)
                ratios = self._log_ratios(proposal, setting)
        return MovedDraws(proposal.values, ratios.reshape(self.draws.shape))

    @cached_property
    def _points(self) -> Values:
        return self.density.unconstrained(self.draws.load(self.draws.free))

    @cached_property
    def _unmoved(self) -> _Proposal:
        blocks = [
            self._points[name].reshape(self.draws.size, -1) for name in self.density.continuous
        ]
        proposal = self._propose(np.hstack(blocks, dtype=float), np.zeros(0))
        return proposal._replace(log_density=sum_factors(proposal.factors, proposal.log_jacobian))

    def _propose(self, matrix: np.ndarray, log_density: np.ndarray) -> _Proposal:
        points, start = dict(self._points), 0
        for name in self.density.continuous:
            shape, size = points[name].shape, points[name][0].size
            points[name] = matrix[:, start : start + size].reshape(shape)
            start += size
        values = self.density.constrained(points)
        return _Proposal(matrix, log_density, values, *self.density.factors(points))

    def _log_ratios(self, proposal: _Proposal, setting: Setting) -> np.ndarray:
        factors = proposal.factors | self.perturbation.log_factors(proposal.values, setting)
        return sum_factors(factors, proposal.log_jacobian - proposal.log_density)


def _effective_share(log_ratios: np.ndarray) -> float:
    if not np.isfinite(log_ratios).any():
        return 0.0
    weights = special.softmax(log_ratios)
    return float(1 / (weights @ weights) / len(weights))


def _is_better(new: np.ndarray, old: np.ndarray) -> bool:
    """Tell whether a move brought the draws noticeably closer to the target."""
    # The mean log ratio rises as the Kullback–Leibler divergence from the target falls. It shows
    # progress even while a few draws carry all the weight.
    return new.mean() > old.mean() + 0.05 or _effective_share(new) > 1.05 * _effective_share(old)


def _affine_moves(matrix: np.ndarray, log_ratios: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """Yield the draws with weighted moments, and the log-determinant of that map, best first."""
    while _effective_share(log_ratios) < min(_LEAST_SHARE, np.isfinite(log_ratios).mean() / 2):
        log_ratios = 0.8 * log_ratios
    weights = special.softmax(log_ratios)
    centered, target = matrix - matrix.mean(0), weights @ matrix
    weighted = np.sqrt(weights)[:, None] * (matrix - target)
    ess, size = 1 / (weights @ weights), matrix.shape[1]
    # Each estimated moment adds noise to the weights, and a covariance matrix has many.
    is_small = ess > 5 * size**2
    if is_small:
        yield from _match_covariance(centered, weighted, target)
    with np.errstate(invalid="ignore"):
        stretch = np.nan_to_num(linalg.norm(weighted, axis=0) / centered.std(0), nan=1, posinf=1)
    yield target + centered * stretch, np.log(stretch).sum()
    yield target + centered, 0.0
    if not is_small and ess > _DRAWS_PER_PARAMETER * size:
        yield from _match_covariance(centered, weighted, target)


def _match_covariance(
    centered: np.ndarray, weighted: np.ndarray, target: np.ndarray
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield one move, or none if some coordinate is a linear function of the others."""
    try:
        old, new = (linalg.cholesky(x.T @ x) for x in (centered / len(centered) ** 0.5, weighted))
    except linalg.LinAlgError:
        return
    linear = linalg.solve_triangular(old, new)
    yield target + centered @ linear, np.log(np.diag(linear)).sum()
