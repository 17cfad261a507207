"""Whether priors are known to integrate to 1, which a ratio of marginal likelihoods needs."""

from collections.abc import Collection, Sequence

import pymc as pm
from pytensor.graph import Variable

from pymc_nefsens.analysis.other_priors.support import added_links
from pymc_nefsens.core.compat.pymc.signatures import distribution_name, is_distribution
from pymc_nefsens.core.graph.factors import factor_inputs

# These are improper, are the user's own, or lack a constant in some version of PyMC.
_UNNORMALIZED = {"Flat", "HalfFlat", "Custom", "CAR", "ICAR", "LKJCorr", "LKJCholeskyCov"}


def are_normalized(model: pm.Model, changed: Collection[str], new: Sequence[Variable]) -> bool:
    """Tell whether the `changed` factors keep their total mass, some with `new` distributions.

    A Potential or an ordering takes a share of the mass of the priors above it, which may change.
    """
    affected = set(changed)
    for variable in (*model.free_RVs, *model.potentials):  # Parents come before their children.
        if not affected.isdisjoint(factor_inputs(model).get(variable.name, ())):
            affected.add(variable.name)
    variables = [model[name] for name in affected]
    if any(
        v in model.potentials or (v in model.free_RVs and added_links(model, v)) for v in variables
    ):
        return False
    return all(map(_is_normalized, [*variables, *new]))


def _is_normalized(distribution: Variable) -> bool:
    parts = [v for v in distribution.owner.inputs if is_distribution(v) and v.name is None]
    is_known = distribution_name(distribution.owner.op) not in _UNNORMALIZED
    return is_known and all(map(_is_normalized, parts))
