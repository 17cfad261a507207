"""How much of the posterior a prior supplies, and whether the data contradict it.

Both come from the posterior of the normal score u, which is standard normal under the prior. For a
normal mean, Var(u) is the prior's share of the precision, and E(u) / √(1 - Var(u)) is the distance
of the data from the prior in predictive sds.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pymc as pm
from scipy import special

from pymc_nefsens.analysis.hyperparameters.description import UnsupportedGraphError
from pymc_nefsens.analysis.hyperparameters.discovery.natural_edges import natural_edges
from pymc_nefsens.analysis.hyperparameters.discovery.potentials import is_constraint
from pymc_nefsens.analysis.hyperparameters.discovery.transforms import (
    is_ordered,
    may_narrow_support,
)
from pymc_nefsens.analysis.hyperparameters.priors.grid import typical_values
from pymc_nefsens.analysis.hyperparameters.priors.normal_scores import (
    NormalScores,
    as_order_statistics,
)
from pymc_nefsens.analysis.hyperparameters.priors.observations import count_observations
from pymc_nefsens.core.compat.pymc.signatures import distribution_name
from pymc_nefsens.core.diagnostics import batch_sums, error_of_total
from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.graph.cache import per_model
from pymc_nefsens.core.graph.distribution import Kind
from pymc_nefsens.core.graph.factors import factor_inputs
from pymc_nefsens.core.graph.traversal import upstream
from pymc_nefsens.core.reasons import Reason
from pymc_nefsens.core.values import Values, take_draws

CONFLICT = "the prior is in conflict with the data"
TOO_WIDE = "the prior is much wider than needed, which is not a conflict"
WIDENED = "the data widen this prior"
UNINFORMED = "the data say too little to test this prior"
_WITH_POTENTIAL = "a Potential counts as data here"

#: Above this share, the conflict and the worth would be mostly noise.
_LARGEST_SHARE = 0.9
#: The probability of a normal beyond 3 sds, on one side.
_ALARM_RATE = 0.00135
# Priors of weights, sds and correlations, in which all the data bear on every element.
_WHOLES = ("Dirichlet", "LKJCholeskyCov", "LKJCorr")
# These decide how many draws are used.
_SCORED_VALUES, _FEWEST_DRAWS = 100_000, 1000


class PriorCheck(NamedTuple):
    """How one variable's prior compares with the data. A figure that is not known is NaN."""

    share: float
    conflict: float
    #: How many of the observations that bear on the element say as much as the prior does.
    worth: float
    #: The name of the most extreme element, which the figures are of.
    element: str
    is_conflict: bool
    remark: Reason


def check_priors(draws: Draws, variables: Iterable[str]) -> dict[str, PriorCheck]:
    """Compare the priors of some free variables with the data."""
    checks = {}
    for name in dict.fromkeys(variables):
        try:
            checks[name] = _check(draws, name)
        except UnsupportedGraphError:
            checks[name] = _missing(name, "the CDF of this prior is not known")
    return checks


def conflict_limit(elements: int) -> float:
    """Return the conflict that the most extreme of some elements passes as rarely as one does 3."""
    return float(-special.ndtri(_ALARM_RATE / elements))


def _missing(name: str, reason: Reason) -> PriorCheck:
    return PriorCheck(np.nan, np.nan, np.nan, name, False, reason)


def _check(draws: Draws, name: str) -> PriorCheck:
    if reason := _why_not_as_declared(draws.model, name):
        return _missing(name, reason)
    if name not in (*draws.density.continuous, *draws.density.discrete):
        return _missing(name, "the prior has a point mass")
    scorer = NormalScores(draws, name)
    is_sorted, is_relabeled = is_ordered(draws.model, draws.model[name]), _is_relabeled(draws, name)
    if is_sorted and not _is_exchangeable(scorer):
        return _missing(name, "the ordering changes the prior of each element")
    if is_relabeled and not _ignores_labels_once_sorted(scorer):
        return _missing(name, "relabelling changes the prior of each element")

    scores = _score_draws(draws, scorer)
    positions = np.arange(scores.shape[1])
    if is_sorted:
        rows = scores.reshape(len(scores), -1, draws.posterior[name].shape[-1])
        scores = as_order_statistics(rows).reshape(scores.shape)
    elif is_relabeled:
        # Each rank is named after the element that holds it most often.
        positions = np.array([np.bincount(rank).argmax() for rank in np.argsort(scores).T])
        scores = as_order_statistics(np.sort(scores))
    with np.errstate(all="ignore"):
        mean, share = scores.mean(0), scores.var(0)
    if not np.isfinite(share).all():
        return _missing(name, "some draws lie at the very edge of the prior")

    is_informed = share <= _LARGEST_SHARE
    # Where 1 - share is too small to know, an upper bound on it gives a lower one on the conflict.
    conflict = mean / np.sqrt(np.select([is_informed, share < 1.1], [1 - share, 0.2], 1))
    chosen, remark = _most_extreme(scorer, scores, conflict, share, positions)
    worth = np.nan
    is_conflict = remark == CONFLICT
    if _reaches_potential(draws.model, name):
        remark = f"{remark}, and {_WITH_POTENTIAL}" if remark else _WITH_POTENTIAL
    elif is_informed[chosen] and not (is_sorted or is_relabeled):
        worth = _count(draws, name, chosen) * share[chosen] / (1 - share[chosen])
    shown = conflict[chosen] if is_informed[chosen] else np.nan
    label = scorer.labels()[positions[chosen]]
    return PriorCheck(float(share[chosen]), float(shown), float(worth), label, is_conflict, remark)


def _most_extreme(
    scorer: NormalScores,
    scores: np.ndarray,
    conflict: np.ndarray,
    share: np.ndarray,
    positions: np.ndarray,
) -> tuple[int, Reason]:
    """Return the element to show, and what to say of it."""
    limit, size = conflict_limit(len(share)), abs(conflict)
    if (size > limit).any():
        is_wide = _is_too_wide(scorer, positions, conflict, share)
        if (is_real := (size > limit) & ~is_wide).any():
            return int(np.argmax(size * is_real)), CONFLICT
        return int(size.argmax()), TOO_WIDE
    widest = int(share.argmax())
    if share[widest] > 1:
        squares = (scores[:, widest] - scores[:, widest].mean()) ** 2 - share[widest]
        if share[widest] > 1 + limit * error_of_total(batch_sums(squares[None])) / len(squares):
            return widest, WIDENED
    if share.min() > _LARGEST_SHARE:
        return int(share.argmin()), UNINFORMED
    return int(np.argmax(np.where(share <= _LARGEST_SHARE, size, -1))), ""


def _is_too_wide(
    scorer: NormalScores, positions: np.ndarray, conflict: np.ndarray, share: np.ndarray
) -> np.ndarray:
    """Tell which positive elements have little prior beyond them only because it is spread thin.

    Below the bulk, the prior must be at least as dense at the posterior as further up. Above it,
    the prior must be about flat on the log scale, as Gamma(0.001, 0.001) is.
    """
    draws, name = scorer.draws, scorer.name
    stretches = np.r_[0, 1, 2, np.geomspace(10, 1e12, 12)]
    typical = take_draws(typical_values(draws, scorer.inputs), np.zeros(len(stretches), int))
    x, edges = typical[name], natural_edges(draws.model, name)
    if x.dtype.kind != "f":
        return np.zeros(len(positions), bool)
    factors = stretches.reshape(-1, *[1] * (x.ndim - 1))
    scores = scorer(typical | {name: factors * x})[:, positions]
    is_scale = Kind.LOWER in edges or distribution_name(draws.model[name].owner.op) in _WHOLES
    # Unless it cannot be negative anyway, a posterior that is pressed against 0 is a conflict.
    is_free = is_scale | (abs(conflict) * np.sqrt(share) < 0.5)

    def is_densest_near_edge(scores: np.ndarray) -> np.ndarray:
        below = special.log_ndtr(scores[1:]) - np.log(stretches[1:, None])
        return (scores[0] == -np.inf) & (below <= below[0] + 0.2).all(0)

    # Compare the prior's mass within a factor of 2 here, and twenty times further down.
    nearby = np.resize([1, 2, 0.05, 0.1], len(stretches)).reshape(factors.shape)
    above = special.ndtr(-scorer(typical | {name: nearby * x})[:, positions])
    is_log_flat = above[0] - above[1] > 0.3 * (above[2] - above[3])
    is_wide_above = (scores[0] == -np.inf) & is_log_flat
    if Kind.UPPER in edges:
        mirrored = -scorer(typical | {name: 1 - factors * (1 - x)})[:, positions]
        is_wide_above = is_densest_near_edge(mirrored)
    return np.where(conflict < 0, is_free & is_densest_near_edge(scores), is_wide_above)


def _score_draws(draws: Draws, scorer: NormalScores) -> np.ndarray:
    """Return the scores of evenly spaced draws, with axes (draw, element)."""
    elements = draws.posterior.variables[scorer.name].size // draws.size
    step = max(1, draws.size // max(_FEWEST_DRAWS, _SCORED_VALUES // elements))
    parts = [
        scorer(take_draws(values, np.s_[first::step]))
        for positions, values in draws.blocks(scorer.inputs)
        if (first := -positions.start % step) < positions.stop - positions.start
    ]
    return np.vstack(parts)


def _count(draws: Draws, name: str, position: int) -> float:
    rv = draws.model[name]
    if name in draws.density.discrete or distribution_name(rv.owner.op) == "RandomWalk":
        return np.nan
    if not rv.ndim:
        return count_observations(draws, name, None)
    if distribution_name(rv.owner.op) in _WHOLES:
        return count_observations(draws, name, None) if rv.ndim == rv.owner.op.ndim_supp else np.nan
    return count_observations(draws, name, position)


@per_model
def _why_not_as_declared(model: pm.Model, name: str) -> Reason:
    """Say why a variable's distribution is not its whole prior, or not a proper one."""
    rv, inputs = model[name], factor_inputs(model)
    if distribution_name(rv.owner.op) in ("Flat", "HalfFlat"):
        return "the prior is improper"
    if any(name in inputs[p.name] and is_constraint(p) for p in model.potentials):
        return "a hard constraint changes this prior"
    return "its transform may cut off part of this prior" if may_narrow_support(model, rv) else ""


@per_model
def _reaches_potential(model: pm.Model, name: str) -> bool:
    return model[name] in upstream(model.potentials, ())


def _is_exchangeable(scorer: NormalScores) -> bool:
    """Tell whether the elements along the last axis are independent, with the same prior."""
    name, values = scorer.name, dict(scorer.draws.test_points)
    if scorer.draws.model[name].owner.op.ndim_supp:
        return False
    scores = scorer(values).reshape(values[name].shape)
    rolled = scorer(values | {name: np.roll(values[name], 1, -1)}).reshape(scores.shape)
    return np.allclose(np.roll(scores, 1, -1), rolled)


def _other_labels(draws: Draws) -> tuple[Values, Values]:
    """Return some draws, and the same with labels at random."""
    values = take_draws(draws.test_points, np.zeros(32, int))
    return values, draws.labeling.undo(values, np.random.default_rng(0))


def _is_relabeled(draws: Draws, name: str) -> bool:
    values, shuffled = _other_labels(draws)
    return not np.array_equal(values[name], shuffled[name])


def _ignores_labels_once_sorted(scorer: NormalScores) -> bool:
    """Tell whether labels only permute the variable's scores, and those are independent."""
    before, after = (np.sort(scorer(values)) for values in _other_labels(scorer.draws))
    return not scorer.draws.model[scorer.name].owner.op.ndim_supp and np.allclose(before, after)
