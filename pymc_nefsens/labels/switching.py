"""Whether labels that could not be made consistent switch in the draws."""

import numpy as np

from pymc_nefsens.graph.dependence import factor_inputs
from pymc_nefsens.labels.assignment import ambiguous, assign
from pymc_nefsens.labels.methods import clustered
from pymc_nefsens.labels.mixtures import Mixture
from pymc_nefsens.labels.permutations import members
from pymc_nefsens.labels.subsets import Draws, interior, picked, spaced

MOST_AMBIGUOUS = 0.05
_MOST_NUMBERS = 4_000_000

# Shares of the draws. Overlapping components cross now and then under any prior, whereas a few
# visits to a distant mirror image of the posterior already move its means.
_MOST_CROSSING = 0.1
_MOST_JUMPING = 0.002


def still_switches(mixture: Mixture, draws: Draws, settled: np.ndarray) -> bool:
    """Tell whether components of different `settled` classes trade places in some draws.

    A draw counts if other labels would fit the rest of the draws better, and in so far as the model
    finds it as probable with those labels. A prior that tells the components apart never does.
    """
    layout, model = mixture.layout, mixture.draws.model
    alike = layout.alike()
    if all(len(set(settled[group])) == 1 for group in members(alike)):
        return False
    size = sum(array[0].size for array in draws.sample.values())
    values = draws.at(spaced(draws.size, int(np.clip(_MOST_NUMBERS // size, 50, 1000))))
    permutations, costs = clustered(layout.parameter_table(values), alike)
    is_unclear = ambiguous(costs, permutations, alike)
    # Name each label after the component that holds it most often.
    held = (permutations[..., None] == np.arange(layout.k)).mean(0)
    permutations = permutations[:, assign(1 - held[None], alike)[0]]
    crosses = (settled[permutations] != settled).any(1)
    if not crosses.any():
        return False

    inputs, points = factor_inputs(model), picked(interior(model, values), crosses)
    moved = layout.permuted(points, permutations[crosses])

    def shares(factors: list[str]) -> tuple[float, float]:
        with np.errstate(invalid="ignore"):
            gain = mixture.log_density(factors, moved) - mixture.log_density(factors, points)
        weights = np.nan_to_num(np.exp(np.minimum(gain, 0))) / len(crosses)
        return weights.sum(), weights[~is_unclear[crosses]].sum()

    factors = [
        name
        for name in mixture.factors
        if name != mixture.guessed and set(inputs[name]).isdisjoint(mixture.stuck)
    ]
    # Distinct values that trade places are evidence enough, even if the layout missed a variable
    # and so cannot keep the likelihood.
    observed = {rv.name for rv in model.observed_RVs}
    priors = [name for name in factors if name not in observed]
    if is_unclear.mean() <= MOST_AMBIGUOUS and shares(priors)[1] > _MOST_JUMPING:
        return True
    if mixture.guessed and (mixture.guessed in mixture.obstacles or not mixture.can_relabel):
        return False
    crossing, jumping = shares(factors)
    return bool(crossing > _MOST_CROSSING or jumping > _MOST_JUMPING)
