"""Fisher information without a formula: the variance of the score, by simulation or on a grid."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.gradient import pushforward
from pytensor.graph import Variable

from pymc_nefsens.analysis.estimators.statistics import robust_spread, weighted_quantiles
from pymc_nefsens.analysis.hyperparameters import simplex
from pymc_nefsens.analysis.hyperparameters.density import element_scores
from pymc_nefsens.analysis.hyperparameters.description import Hyperparameter, ParametrizedFactor
from pymc_nefsens.analysis.hyperparameters.naming import Catalog, Entry
from pymc_nefsens.core.compat.pymc.signatures import distribution_name
from pymc_nefsens.core.compat.pytensor import ops
from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.graph.cache import per_model
from pymc_nefsens.core.graph.copying import GraphCopier
from pymc_nefsens.core.graph.distribution import Kind
from pymc_nefsens.core.graph.evaluation import DrawFunction, compile_over_draws
from pymc_nefsens.core.graph.patterns import runs_in_python
from pymc_nefsens.core.graph.traversal import upstream
from pymc_nefsens.core.graph.variables import shapes_of
from pymc_nefsens.core.values import count_draws

# The work that one hyperparameter may take. These decide the numbers of draws, and so the steps.
_SIMULATED_VALUES, _MOST_DIRECTIONS = 4_000_000, 200
_FEWEST_PRIOR_DRAWS, _FEW_PRIOR_DRAWS, _MOST_PRIOR_DRAWS = 200, 2000, 50_000
PARENT_DRAWS = 100

_RANDOM_MATRICES = ("LKJCholeskyCov", "LKJCorr", "Wishart")
_TIME_SERIES = ("AutoRegressive", "GARCH11", "EulerMaruyama")
_WEIGHTS = ("Dirichlet", "StickBreakingWeights")
_FIXED_SUMS = (*_WEIGHTS, "Multinomial", "DirichletMultinomial", "ZeroSumNormal")


class _Points(NamedTuple):
    """Values of a prior's variable, with axes (point, ...), for one value of each parent."""

    parents: dict[str, np.ndarray]
    values: np.ndarray
    #: The relative spacing of a grid, or None if the values are random draws.
    spacing: np.ndarray | None


def numerical_information(
    draws: Draws, catalog: Catalog, factor: ParametrizedFactor, entries: Sequence[Entry]
) -> list[np.ndarray]:
    """Return a table with axes (draw of the parents, element) per entry of one hyperparameter."""
    h = entries[0].hyperparameter
    # Moving the same positions within every element gives the information of all at once, so
    # entries can share one direction.
    size, width = catalog.numbers[h].size, _width(catalog, factor, h)
    directions = [tuple(np.unique(entry.positions % width)) for entry in entries]
    rows: dict[tuple, list] = {positions: [] for positions in directions}
    if len(rows) <= _MOST_DIRECTIONS:
        shared_by = {p: _count_sharing(catalog.model, factor, h, p, width) for p in rows}
        for points in _prior_points(draws, catalog, factor, h, len(rows)):
            for positions in rows:
                moves = np.isin(np.arange(size) % width, positions)
                row = _information(catalog, factor, h, points, moves, shared_by[positions])
                rows[positions].append(row)
    if not any(rows.values()):
        return [np.full((1, 1), np.nan)] * len(entries)

    tables = []
    for entry, positions in zip(entries, directions, strict=True):
        table = np.array(rows[positions])
        if entry.element is not None:
            tables.append(table[:, [entry.element]])
        elif h.is_broadcast:
            tables.append(table[:, np.unique(entry.positions // width)])
        else:
            tables.append(table[:, (table != 0).any(0)])
    return tables


def degrees_of_freedom(catalog: Catalog, factor: ParametrizedFactor, entry: Entry) -> int:
    """Count the random numbers that an entry acts on, in one element of a prior."""
    h = entry.hyperparameter
    width = _width(catalog, factor, h)
    positions = tuple(np.unique(entry.positions % width))
    return _count_sharing(catalog.model, factor, h, positions, width)


def _width(catalog: Catalog, factor: ParametrizedFactor, h: Hyperparameter) -> int:
    """Count the numbers of a placeholder that one element of a prior sees."""
    elements = math.prod(catalog.shapes[factor.name][: factor.batch_ndim])
    return catalog.numbers[h].size // (elements if h.is_broadcast else 1)


def _information(
    catalog: Catalog,
    factor: ParametrizedFactor,
    h: Hyperparameter,
    points: _Points,
    moves: np.ndarray,
    shared_by: int,
) -> np.ndarray:
    """Return each element's information about a shift of the positions that `moves` marks.

    It is divided among the `shared_by` random numbers in the element that the shift acts on.
    """
    model, numbers = catalog.model, catalog.numbers
    direction = moves.reshape(numbers[h].shape)
    if h.kind is Kind.SIMPLEX:
        direction = simplex.weight_direction(numbers[h], direction)
        # The derivative of the logarithm of a weight of 0 would be NaN.
        numbers = numbers | {h: numbers[h] + 1e-300}
    values = {factor.name: points.values}
    results = element_scores(model, factor, values, numbers, h, direction, points.parents)
    logp, scores = (result.reshape(len(result), -1) for result in results)
    if points.spacing is None:
        information = _sample_variance(scores) / shared_by
    else:
        is_discrete = points.values.dtype.kind != "f"
        information = _grid_variance(logp, scores, points.spacing, is_discrete) / shared_by
    if not factor.edges.boundaries_of(h):
        return information
    point = {name: value[None] for name, value in points.parents.items()}
    point[factor.name] = points.values[:1]
    [speeds] = _compile_bound_speeds(model, factor, h)(point, numbers, direction)
    # This makes one step move the bound by the prior's spread.
    of_bound = (speeds.ravel() / _spread(points, logp)) ** 2
    return np.maximum(0 if h in factor.edges.only_bounds else np.nan_to_num(information), of_bound)


@per_model
def _compile_bound_speeds(
    model: pm.Model, factor: ParametrizedFactor, hyperparameter: Hyperparameter
) -> DrawFunction:
    """Compile how fast each element's fastest bound moves as a hyperparameter does."""
    direction, speeds = hyperparameter.placeholder.type(), []
    for boundary in factor.edges.boundaries_of(hyperparameter):
        speed = abs(pushforward(boundary.distance, hyperparameter.placeholder, direction))
        speeds.append(speed.max(tuple(range(factor.batch_ndim, speed.ndim))))
    return factor.compile(model, [pt.stack(speeds).max(0)], [direction])


def _inner_prior(model: pm.Model, factor: ParametrizedFactor, h: Hyperparameter) -> Variable:
    """Return the prior, or the independent part of it that a hyperparameter was given to."""
    if len(h.arguments) == 1 and h.arguments[0].stands_alone:
        return h.arguments[0].node.default_output()
    return model[factor.name]


def _count_sharing(
    model: pm.Model, factor: ParametrizedFactor, h: Hyperparameter, positions: tuple, width: int
) -> int:
    """Count the random numbers in one element that are moved by some of its `width` positions."""
    inner = _inner_prior(model, factor, h)
    name = distribution_name(inner.owner.op)
    shape, inner_shape = shapes_of(model, model[factor.name], inner)
    batch_ndim = inner.ndim - inner.owner.op.ndim_supp
    # An element may hold many copies of the inner prior, as a random walk does of its innovation.
    copies = math.prod(inner_shape[:batch_ndim]) // math.prod(shape[: factor.batch_ndim])
    if h.is_broadcast:
        per_copy = width // copies
        copies = len({position // per_copy for position in positions})
        moves_whole_copies = len(positions) == per_copy * copies
    else:
        moves_whole_copies = len(positions) == width
    if name in _RANDOM_MATRICES or not (moves_whole_copies or name in _TIME_SERIES):
        return copies
    # One number is not free if the sum is fixed, or if the first has a prior of its own.
    fixed = 1 if name in _FIXED_SUMS + _TIME_SERIES else 0
    return copies * max(1, math.prod(size - fixed for size in inner_shape[batch_ndim:]))


def _prior_points(
    draws: Draws, catalog: Catalog, factor: ParametrizedFactor, h: Hyperparameter, directions: int
) -> Iterator[_Points]:
    """Yield draws of the prior, or else a grid, for some draws of its parents. May yield none.

    There are fewer draws the more `directions` of the hyperparameter must be tried on each.
    """
    model, shape = catalog.model, catalog.shapes[factor.name]
    random = set(model.basic_RVs)
    is_slow = any(map(runs_in_python, upstream([factor.logp], random) - random))
    per_point = math.prod(shape) * directions
    budget = _FEW_PRIOR_DRAWS if is_slow else _SIMULATED_VALUES // per_point
    parents = draws.thin(factor.parents, np.clip(budget // 1000, 8, PARENT_DRAWS))
    count = count_draws(parents) if parents else 1
    is_series = distribution_name(_inner_prior(model, factor, h).owner.op) in _TIME_SERIES
    most = _FEW_PRIOR_DRAWS if parents or is_series else _MOST_PRIOR_DRAWS
    size = int(np.clip(budget // count, _FEWEST_PRIOR_DRAWS, most))
    spacing = None  # Set once drawing has failed. The same grid then serves all parents.
    for i in range(count):
        parent_values = {name: array[i] for name, array in parents.items()}
        if spacing is None:
            # A resized Truncated takes its shape from the variable itself.
            given = parent_values | {factor.name: np.zeros(shape)}
            try:
                values = _draw_prior(model, factor.name, given, size, seed=i)
            except NotImplementedError:
                if factor.batch_ndim < len(shape) or is_slow:
                    return
                values, spacing = _grid(draws.thin([factor.name], 1000)[factor.name])
        if values.shape[1:] != shape:
            return  # The function of a CustomDist has ignored its size.
        yield _Points(parent_values, values, spacing)


def _draw_prior(
    model: pm.Model, name: str, given: dict[str, np.ndarray], size: int, seed: int
) -> np.ndarray:
    """Draw from a prior, or raise `NotImplementedError` if that is impossible or too costly."""
    function, generators = _compile_prior_draws(model, name, size, *given)
    for stream, generator in enumerate(generators):
        generator.set_value(np.random.default_rng([seed, stream]))
    return function({}, *given.values())[0][0]


@per_model
def _compile_prior_draws(
    model: pm.Model, name: str, size: int, *given: str
) -> tuple[DrawFunction, list]:
    resized = change_dist_size(model[name], (size,), expand=True)
    if any(map(_draws_by_rejection, upstream([resized], model.basic_RVs) - set(model.basic_RVs))):
        raise NotImplementedError("PyMC would keep up to 10,000 attempts at each draw.")
    copier = GraphCopier(model, {})
    graph = copier.distribution(resized, {})
    return compile_over_draws(model, [graph], [model[n] for n in given]), copier.generators


def _draws_by_rejection(variable: Variable) -> bool:
    if variable.owner is None or distribution_name(op := variable.owner.op) != "Truncated":
        return False
    return any(isinstance(node.op, ops.Scan) for node in op.fgraph.toposort())


def _grid(posterior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return points around the posterior draws, ever further apart, and their relative spacing."""
    column = (-1,) + (1,) * (posterior.ndim - 1)
    if posterior.dtype.kind != "f":
        offsets = np.arange(-2000, 2001)
        return posterior[0] + offsets.reshape(column), np.ones(len(offsets))
    low, median, high = np.quantile(posterior, [0.25, 0.5, 0.75], axis=0)
    t = np.linspace(-20, 20, 8001)
    return median + (high - low) * np.sinh(t).reshape(column), np.cosh(t)


def _spread(points: _Points, logp: np.ndarray) -> np.ndarray:
    """Return the spread of each element of a prior. `logp` has axes (point, element)."""
    values = points.values.reshape(len(points.values), -1).astype(float)
    if points.spacing is not None:
        levels = (np.arange(1000) + 0.5) / 1000
        values = weighted_quantiles(values, _grid_mass(logp, points.spacing), levels)
    return robust_spread(np.sort(values.T))


def _grid_mass(logp: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    logp = np.where(np.isfinite(logp), logp, -np.inf)
    return np.exp(logp - logp.max(0)) * spacing[:, None]


def _sample_variance(scores: np.ndarray) -> np.ndarray:
    """Return the variance over the first axis, or NaN if more than the odd draw has underflowed."""
    finite = np.isfinite(scores)
    counted = finite | ~finite.any(0)
    variance, mean = scores.var(0, where=counted), scores.mean(0, where=counted)
    # A score that is constant but not 0 has missed the rare values that hold the information.
    is_credible = variance >= (1e-10 * mean) ** 2
    return np.where((finite.mean(0) > 0.999) & is_credible, variance, np.nan)


def _grid_variance(
    logp: np.ndarray, scores: np.ndarray, spacing: np.ndarray, is_discrete: bool
) -> np.ndarray:
    """Return the variance of the scores, or NaN if the grid is too short or too coarse."""
    mass, scores = _grid_mass(logp, spacing), np.where(np.isfinite(logp), scores, 0)

    def variance(points: slice) -> np.ndarray:
        shares, values = mass[points] / mass[points].sum(0), scores[points]
        return (shares * (values - (shares * values).sum(0)) ** 2).sum(0)

    even, odd = variance(slice(0, None, 2)), variance(slice(1, None, 2))
    is_covered = mass[0] + mass[-1] < 1e-6 * mass.sum(0)
    is_resolved = is_discrete | np.isclose(even, odd, rtol=0.2, atol=0)
    return np.where(is_covered & is_resolved, variance(slice(None)), np.nan)
