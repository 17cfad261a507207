"""Writing a distribution as it was typed. PyMC's own printing shows a Gamma's rate as `f()`."""

import numpy as np
from pytensor.graph import Variable, ancestors

from pymc_nefsens.core.compat.pymc.arguments import arguments
from pymc_nefsens.core.compat.pymc.signatures import class_name, is_distribution
from pymc_nefsens.core.graph.evaluation import current_value

_SHOWN_NUMBERS = 4


def describe_distribution(distribution: Variable) -> str:
    """Return text such as "StudentT(nu=3, mu=mu, sigma=f(tau))"."""
    node = distribution.owner
    named = {variable for variable in ancestors(node.inputs) if variable.name}
    typed = [a for a in arguments(node, named) if a.node is node and a.is_choice]
    parts = [describe_distribution(v) for v in node.inputs if is_distribution(v) and not v.name]
    listed = [f"{a.name}={_describe_argument(a.given, named)}" for a in typed]
    return f"{class_name(node.op)}({', '.join([*parts, *listed])})"


def _describe_argument(given: Variable, named: set[Variable]) -> str:
    if given in named:
        return given.name
    if used := sorted(v.name for v in ancestors([given], blockers=named) if v in named):
        return f"f({', '.join(used)})"
    numbers = current_value(given).ravel()
    if len(np.unique(numbers)) == 1:
        return f"{numbers[0]:.6g}"
    shown = [f"{number:.6g}" for number in numbers[:_SHOWN_NUMBERS]]
    return f"[{', '.join(shown)}{', …' * (len(numbers) > _SHOWN_NUMBERS)}]"
