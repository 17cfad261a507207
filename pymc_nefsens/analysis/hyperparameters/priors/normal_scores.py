"""The normal score u = Φ⁻¹(F(x)) of each element, where F is its prior's CDF given its parents.

Under the prior, u is standard normal, whatever the family.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable
from scipy import special

from pymc_nefsens.analysis.hyperparameters.description import (
    UnsupportedGraphError,
    may_be_unsupported,
)
from pymc_nefsens.analysis.hyperparameters.priors.grid import prior_grid
from pymc_nefsens.analysis.hyperparameters.priors.marginals import Marginal, marginals
from pymc_nefsens.core.compat.pymc.signatures import distribution_name, is_distribution
from pymc_nefsens.core.coordinates import SAMPLE_DIMS
from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.graph.cache import per_model
from pymc_nefsens.core.graph.evaluation import DrawFunction, compile_over_draws, compiled_per_model
from pymc_nefsens.core.graph.factors import factor_inputs, log_density_graph, read_factor
from pymc_nefsens.core.names import element_names
from pymc_nefsens.core.values import Values

#: Returns scores with axes (draw, element).
type Scorer = Callable[[Values], np.ndarray]

# From here on, a CDF may be too close to 1 for its complement to keep any digits.
_FAR_TAIL = 7.5


class NormalScores:
    """Computes the scores of one variable, or raises `UnsupportedGraphError` if it cannot."""

    def __init__(self, draws: Draws, name: str) -> None:
        self.draws, self.name = draws, name
        #: The free variables that the scores depend on.
        self.inputs = factor_inputs(draws.model)[name]
        self._marginals = _marginals(draws.model, name)
        self._rng = np.random.default_rng(0)
        self._scorers = [self._scorer(i) for i in range(len(self._marginals))]

    def __call__(self, values: Values) -> np.ndarray:
        """Return the scores, with axes (draw, element). They are infinite outside the support."""
        with np.errstate(all="ignore"):
            return np.hstack([scorer(values) for scorer in self._scorers])

    def labels(self) -> list[str]:
        """Return the name of each element."""
        array = self.draws.posterior[self.name]
        axes = [array.get_index(dim) for dim in array.dims if dim not in SAMPLE_DIMS]
        own = np.array(element_names(self.name, axes), object).reshape(array.shape[2:])
        return [label for m in self._marginals for label in m.labels or own[m.index].flat]

    def _scorer(self, part: int) -> Scorer:
        if function := _compile_cdf(self.draws.model, self.name, part):
            return partial(self._from_cdf, part, function)
        is_plain = self._marginals[part].value is self.draws.model[self.name]
        if is_plain and self.inputs == [self.name]:
            return self._from_grid()
        raise UnsupportedGraphError("PyMC has no CDF for it.")

    def _from_cdf(self, part: int, function: DrawFunction, values: Values) -> np.ndarray:
        result, *log_mass = (array.reshape(len(array), -1) for array in function(values))
        if _is_normal(self._marginals[part]):
            return result
        if log_mass:  # A discrete value is spread evenly over its jump in the CDF.
            spread = self._rng.random(result.shape) * np.exp(log_mass[0] - result)
            result = result + np.log1p(-spread)
        scores = special.ndtri_exp(np.minimum(result, 0))
        if (is_far := (scores > _FAR_TAIL) | (scores == -np.inf)).any():
            [log_tail] = _log_far_tail(self.draws.model, self.name, part)(values)
            far = -np.sign(scores) * special.ndtri_exp(log_tail.reshape(scores.shape))
            scores = np.where(is_far & np.isfinite(far) & (abs(far) > _FAR_TAIL - 1), far, scores)
        return scores

    def _from_grid(self) -> Scorer:
        """Integrate the density, from whichever end is nearer."""
        name, log_density = self.name, _log_density(self.draws.model, self.name)
        grid = prior_grid(self.draws, name, lambda points: log_density({name: points})[0])
        if grid is None or name in self.draws.density.discrete:
            raise UnsupportedGraphError("Its density cannot be integrated.")
        cells = np.pad(grid.cells(grid.density), [(1, 1), (0, 0)]) / grid.cells(grid.density).sum(0)
        below, above = cells.cumsum(0)[:-1], cells[::-1].cumsum(0)[-2::-1]
        known = np.where(below < above, special.ndtri(below), -special.ndtri(above))

        def scorer(values: Values) -> np.ndarray:
            x = values[name].reshape(len(values[name]), -1)
            return np.column_stack(list(map(np.interp, x.T, grid.points.T, known.T)))

        return scorer


def as_order_statistics(scores: np.ndarray) -> np.ndarray:
    """Turn independent scores, sorted along the last axis, into those of each rank."""
    size, is_low = scores.shape[-1], scores < 0
    ranks = np.where(is_low, np.arange(1, size + 1), np.arange(size, 0, -1))
    log_tail = special.log_ndtr(-abs(scores))
    near = special.ndtri(special.betainc(ranks, size + 1 - ranks, np.exp(log_tail)))
    far = special.ndtri_exp(ranks * log_tail + np.log(special.comb(size, ranks)))
    return np.where(is_low, 1, -1) * np.where(near > -np.inf, near, far)


@per_model
def _marginals(model: pm.Model, name: str) -> list[Marginal]:
    if not is_distribution(model[name]):
        raise UnsupportedGraphError("It has only a density.")
    with may_be_unsupported():
        return marginals(model, model[name], model[name])


def _is_normal(marginal: Marginal) -> bool:
    return distribution_name(marginal.distribution.owner.op) == "Normal"


@per_model
def _compile_cdf(model: pm.Model, name: str, part: int) -> DrawFunction | None:
    """Compile the log CDF, with the log mass if it is discrete, or the score if it is normal."""
    distribution, value, *_ = marginal = _marginals(model, name)[part]
    if _is_normal(marginal):
        mu, sigma = distribution.owner.op.dist_params(distribution.owner)
        return compile_over_draws(model, [(value - mu) / sigma])
    try:
        with may_be_unsupported():
            graphs = [log_density_graph(model, distribution, value, pm.logcdf)]
    except UnsupportedGraphError:
        return None
    if not value.dtype.startswith("float"):
        graphs.append(log_density_graph(model, distribution, value))
    return compile_over_draws(model, graphs)


@compiled_per_model
def _log_far_tail(model: pm.Model, name: str, part: int) -> list[Variable]:
    """Far out, the probability beyond a value is its density over the slope of its log-density."""
    distribution, value, *_ = _marginals(model, name)[part]
    shift = 1e-7 * abs(value) if value.dtype.startswith("float") else 1
    here, there = (log_density_graph(model, distribution, x) for x in (value, value + shift))
    return [here - pt.log(abs(there - here) / shift)]


@compiled_per_model
def _log_density(model: pm.Model, name: str) -> list[Variable]:
    with may_be_unsupported():
        return [read_factor(model, name).logp]
