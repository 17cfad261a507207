"""Whether labels that could not be made consistent switch in the draws."""

import numpy as np

from pymc_nefsens.graph.dependence import factor_inputs
from pymc_nefsens.labels.assignment import ambiguous, assign
from pymc_nefsens.labels.layout import Values
from pymc_nefsens.labels.methods import clustered
from pymc_nefsens.labels.mixtures import Mixture
from pymc_nefsens.labels.permutations import members
from pymc_nefsens.labels.subsets import interior, picked

MOST_AMBIGUOUS = 0.05

# Shares of the draws. Overlapping components cross now and then under any prior, whereas a few
# visits to a distant mirror image of the posterior already move its means.
_MOST_CROSSING = 0.1
_MOST_JUMPING = 0.002


def still_switches(mixture: Mixture, values: Values, settled: np.ndarray) -> bool:
    """Tell whether components of different `settled` classes trade places in some draws.

    A draw counts if other labels would fit the rest of the draws better, and in so far as the model
    finds it as probable with those labels. A prior that tells the components apart never does.
    """
    layout, model = mixture.layout, mixture.draws.model
    alike = layout.alike()
    if all(len(set(settled[group])) == 1 for group in members(alike)):
        return False
    permutations, costs = clustered(layout.parameter_table(values), alike)
    is_unclear = ambiguous(costs, permutations, alike)
    # Name each label after the component that holds it most often.
    held = (permutations[..., None] == np.arange(layout.k)).mean(0)
    permutations = permutations[:, assign(1 - held[None], alike)[0]]
    crosses = (settled[permutations] != settled).any(1)
    if not crosses.any():
        return False

    inputs, is_unread = factor_inputs(model), mixture.guessed in mixture.obstacles
    factors = [
        name
        for name in mixture.factors
        if name != mixture.guessed and set(inputs[name]).isdisjoint(mixture.stuck)
    ]
    points = picked(interior(model, values), crosses)
    with np.errstate(invalid="ignore"):
        gain = mixture.log_density(factors, layout.permuted(points, permutations[crosses]))
        gain -= mixture.log_density(factors, points)
    weights = np.nan_to_num(np.exp(np.minimum(gain, 0))) / len(crosses)
    jumps = weights[~is_unclear[crosses]].sum() > _MOST_JUMPING
    if is_unread or (mixture.guessed and not mixture.can_relabel):
        # It may be no mixture at all, so only distinct values that trade places count.
        return bool(jumps and is_unclear.mean() <= MOST_AMBIGUOUS)
    return bool(jumps or weights.sum() > _MOST_CROSSING)
