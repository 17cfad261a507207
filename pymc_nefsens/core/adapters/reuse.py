"""Finding an earlier model that equals a new one, so that what was compiled for it is used again.

Priors and the functions that give them can change in place, so only their graphs can be compared.
"""

from collections import deque

import pymc as pm
from pytensor.graph import Variable, graph_inputs

from pymc_nefsens.core.compat.pytensor import RandomType, equal_computations
from pymc_nefsens.core.graph.variables import transformed_graph

_RECENT: deque[pm.Model] = deque(maxlen=4)


def reuse[M: pm.Model](model: M) -> M:
    """Return a recent model that is equal to this one, or else this one."""
    for earlier in list(_RECENT):
        if type(earlier) is type(model) and _are_equal(earlier, model):
            return earlier
    _RECENT.appendleft(model)
    return model


def _are_equal(one: pm.Model, other: pm.Model) -> bool:
    if _outline(one) != _outline(other):
        return False
    xs, ys = _graphs(one), _graphs(other)
    return equal_computations(xs, ys, _own_inputs(one, xs), _own_inputs(other, ys))


def _own_inputs(model: pm.Model, graphs: list[Variable]) -> list[Variable]:
    """Return the inputs that even equal models do not share: generators and dimensions' lengths."""
    generators = [v for v in graph_inputs(graphs) if isinstance(v.type, RandomType)]
    return [*generators, *model.dim_lengths.values()]


def _outline(model: pm.Model) -> tuple:
    roles = model.free_RVs, model.observed_RVs, model.deterministics, model.potentials
    names = [[variable.name for variable in variables] for variables in roles]
    return list(model.named_vars), names, dict(model.named_vars_to_dims), dict(model.coords)


def _graphs(model: pm.Model) -> list[Variable]:
    return [
        *model.named_vars.values(),
        *(model.rvs_to_values[rv] for rv in model.observed_RVs),
        *(transformed_graph(model, rv) for rv in model.free_RVs),
    ]
