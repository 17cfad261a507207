"""Rough costs of the moves, in nanoseconds.

Tuning reads these and never a clock, so that one seed always gives the same draws.
"""

import numpy as np

from pymc_nefsens.sampling.chain import Plan
from pymc_nefsens.sampling.gibbs import FEW_UNITS
from pymc_nefsens.sampling.posterior import COUNT, SIDE

_TAIL = 120


def move_costs(plan: Plan) -> np.ndarray:
    """Return the costs of a sweep, an independence move and a trajectory."""
    terms, size = plan.proposal.centre.shape
    k = (size + 1) // 2
    likelihood = likelihood_cost(plan.summary, k)
    # After any other move, the state must be weighed again, without the help of vectorising.
    weighing = 300 + 15 * k * plan.summary.shape[1] + terms * size**2 + likelihood
    proposal = 60 + 35 * k + (k * k + 3) * (2 + terms / 2) + likelihood
    steps = plan.dynamics.steps + 2 if plan.dynamics else 0
    leapfrog = 200 + 80 * k + 5 * k * k + (3 if plan.summary[SIDE, -1] else 1.5) * likelihood
    return np.array([sweep_cost(plan.rows, k) + weighing, proposal, steps * leapfrog + weighing])


def draw_cost(plan: Plan) -> float:
    """Return the cost of the moves for one draw."""
    return float(move_costs(plan) @ [plan.sweeps, plan.proposals, plan.trajectories])


def sweep_cost(rows: np.ndarray, k: int) -> float:
    """Return the cost of a Gibbs sweep."""
    count = rows[COUNT]
    allocation = np.where(count <= FEW_UNITS, count * (6 + k), 50 * k - 30).sum()
    slices = 10 * _TAIL * np.count_nonzero(rows[SIDE])
    return float(200 + 80 * k + allocation + slices + likelihood_cost(rows, k))


def likelihood_cost(rows: np.ndarray, k: int) -> float:
    """Return the cost of the likelihood at one point of a batch."""
    return float(k * (1.5 * rows.shape[1] + _TAIL * np.count_nonzero(rows[SIDE])))
