"""Where a prior has mass, and the transform with which a sampler stays there."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.distributions.transforms import ChainedTransform, Ordered, Transform
from pytensor.graph import Variable

from pymc_nefsens.analysis.hyperparameters.discovery.transforms import (
    chain_links,
    has_custom_interval,
)
from pymc_nefsens.core.compat.pymc import default_transform
from pymc_nefsens.core.graph.evaluation import compile_over_draws
from pymc_nefsens.core.graph.variables import free_inputs
from pymc_nefsens.core.values import Values

#: As good as infinite, and without the NaN that a formula may give there.
_HUGE = 1e300
# By the start of a transform's name: the spaces in which an array's elements are tied together.
_SPACES = {
    "simplex": "weights that sum to 1",
    "sumto1": "numbers that sum to 1",
    "zerosum": "numbers that sum to 0",
    "cholesky": "Cholesky factors or correlations",
}


class Ends(NamedTuple):
    """The ends of a support, as (point, *shape), since they may depend on other variables."""

    lower: np.ndarray
    upper: np.ndarray

    def neighbors(self) -> np.ndarray:
        """Return values just inside and outside each end, as (value, point, *shape)."""
        ends = np.where(np.isfinite(self), self, 0)
        margin = 1e-6 * np.where(ends == 0, 1e-3, np.abs(ends))
        return np.concatenate([ends - margin, ends + margin])


def usual_transform(distribution: Variable) -> Transform | None:
    """Return the transform that PyMC would give a variable with this distribution."""
    with warnings.catch_warnings(action="ignore"):  # PyMC warns of a mixture that has none.
        return default_transform(distribution.owner.op, distribution)


def added_links(model: pm.Model, rv: Variable) -> list[Transform]:
    """Return the transforms that the user gave a variable, which may narrow its support."""
    links = chain_links(model.rvs_to_transforms[rv])
    starts_as_usual = links and type(links[0]) is type(usual_transform(rv))
    return links[1:] if starts_as_usual and not has_custom_interval(model, rv) else links


def tied_space(distribution: Variable, transform: Transform | None = None) -> str:
    """Describe a support whose elements are tied together, or else return nothing."""
    names = [str(link.name) for link in chain_links(transform or usual_transform(distribution))]
    return next((space for key, space in _SPACES.items() for n in names if n.startswith(key)), "")


class Support:
    """The range of a distribution's usual transform, for a variable of some shape."""

    def __init__(self, model: pm.Model, distribution: Variable, shape: tuple[int, ...]) -> None:
        transform = None if tied_space(distribution) else usual_transform(distribution)
        end = np.pi if isinstance(transform, transforms.CircularTransform) else _HUGE
        graphs = [pt.constant(np.full(shape, side * end)) for side in (-1, 1)]
        if transform is not None and end == _HUGE:
            graphs = [transform.backward(graph, *distribution.owner.inputs) for graph in graphs]
        #: False if an end depends on other variables.
        self.is_fixed = not free_inputs(model, graphs)
        with np.errstate(all="ignore"):
            self._function = compile_over_draws(model, graphs)

    def ends(self, values: Values) -> Ends:
        """Return the ends at some values of the variable's parents."""
        with np.errstate(all="ignore"):
            ends = np.sort(self._function(values), axis=0)
        return Ends(*np.where(np.abs(ends) >= _HUGE, np.copysign(np.inf, ends), ends))


def interval_transform(lower: np.ndarray, upper: np.ndarray) -> Transform | None:
    """Return the plainest transform onto an interval."""
    if (lower == 0).all() and np.isinf(upper).all():
        return transforms.log
    bounds = [None if np.isinf(end).all() else pt.constant(end) for end in (lower, upper)]
    if all(bound is None for bound in bounds):
        return None
    return transforms.Interval(bounds_fn=lambda *_: bounds)


def refit_transform(
    model: pm.Model, rv: Variable, usual: Transform | None, ends: Ends, is_wider: bool
) -> Transform | None:
    """Return a variable's transform under a new prior, which has the `usual` one and these `ends`.

    An ordering stays. So does any other transform of the user's, unless the support must grow.
    """
    added = added_links(model, rv)
    orderings = [link for link in added if isinstance(link, Ordered)]
    only_orders = len(orderings) == len(added) and not any(link.positive for link in orderings)
    if not only_orders and not is_wider:
        first = chain_links(model.rvs_to_transforms[rv])[: -len(added)]
        # The usual interval reads its bounds from the distribution that is being replaced.
        return _chain([usual if link.name == "interval" else link for link in first] + added)
    # Unequal bounds would not keep the order, and an upper bound alone would reverse it.
    lower, upper = ends
    are_equal = all((end.reshape(len(end), -1)[:, 0] == end.T).all() for end in ends)
    if orderings and (not are_equal or (np.isinf(lower) & np.isfinite(upper)).any()):
        usual = None
    return _chain([usual, *(Ordered(ascending=link.ascending) for link in orderings)])


def _chain(links: Sequence[Transform | None]) -> Transform | None:
    links = [link for link in links if link is not None]
    return ChainedTransform(links) if len(links) > 1 else next(iter(links), None)
