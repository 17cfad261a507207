"""How many observations bear on a parameter."""

import math

import numpy as np
import pymc as pm
from pytensor.graph import Variable

from pymc_nefsens.core.compat.pymc.arguments import arguments
from pymc_nefsens.core.compat.pymc.signatures import distribution_name, is_distribution
from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.graph.cache import per_model
from pymc_nefsens.core.graph.evaluation import compiled_per_model, current_value
from pymc_nefsens.core.graph.factors import factor_inputs, read_factor
from pymc_nefsens.core.graph.patterns import has_minibatch
from pymc_nefsens.core.graph.traversal import upstream
from pymc_nefsens.core.graph.variables import shapes_of

# The arguments that say how many observations one row of data stands for.
_COUNTS = ("nef_mixture.counts", "Binomial.n", "Multinomial.n")


def count_observations(draws: Draws, name: str, position: int | None) -> float:
    """Count the observations that depend on a variable, or on one flat position in it.

    The result is NaN if there are none, or if they cannot be told.
    """
    model, total = draws.model, 0.0
    for rv in _observed_descendants(model, name):
        if (counts := _row_counts(model, rv)) is None:
            return np.nan
        if position is not None:
            if _feeds_priors(model, name) or not draws.density.is_computable:
                return np.nan
            counts = counts * _depends_on(draws, rv.name, name, position)
        total += counts.sum()
    return total or np.nan


@per_model
def _observed_descendants(model: pm.Model, name: str) -> list[Variable]:
    """Return the observed variables that depend on a free one, directly or through others."""
    return [rv for rv in model.observed_RVs if model[name] in upstream([rv], ())]


def _feeds_priors(model: pm.Model, name: str) -> bool:
    inputs = factor_inputs(model)
    return any(name in inputs.get(rv.name, ()) for rv in model.free_RVs if rv.name != name)


def _row_counts(model: pm.Model, rv: Variable) -> np.ndarray | None:
    """Return the number of observations behind each element of a likelihood."""
    if (graphs := _count_graphs(model, rv)) is None:
        return None
    [shape] = shapes_of(model, model.rvs_to_values[rv])
    rows = shape[: len(shape) - rv.owner.op.ndim_supp]
    if not graphs:
        # A single vector, such as a time series, is as many observations as it is long.
        return np.ones(rows) if rows else np.array(math.prod(shape))
    return np.broadcast_to(current_value(graphs[0]), rows)


@per_model
def _count_graphs(model: pm.Model, rv: Variable) -> list[Variable] | None:
    """Return the argument that holds the counts, if there is one, or None if they are unknown."""
    if not is_distribution(rv) or has_minibatch([model.rvs_to_values[rv]]):
        return None
    outer, random = distribution_name(rv.owner.op), set(model.basic_RVs)
    graphs = [
        argument.node.inputs[argument.position]
        for argument in arguments(rv.owner, set(model.named_vars.values()))
        if f"{distribution_name(argument.node.op)}.{argument.name.rpartition('.')[2]}" in _COUNTS
    ]
    is_nested = outer in ("Mixture", "PartialObserved")
    return None if (graphs and is_nested) or upstream(graphs, random) & random else graphs


def _depends_on(draws: Draws, observed: str, name: str, position: int) -> np.ndarray:
    """Tell which elements of a likelihood change with one element of a variable."""
    points = draws.test_points
    values = {key: np.concatenate([array, array]) for key, array in points.items()}
    factors = np.ones(points[name].shape[1:])
    factors.flat[position] = 0.99
    values[name] = np.concatenate([points[name], factors * points[name]])
    before, after = np.split(_log_likelihood(draws.model, observed)(values)[0], 2)
    return ~np.isclose(before, after, rtol=1e-13, atol=0).all(0)


@compiled_per_model
def _log_likelihood(model: pm.Model, name: str) -> list[Variable]:
    return [read_factor(model, name).logp]
