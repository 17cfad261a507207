"""Posterior mass that another prior would put where the draws never went, which biases reweighting.

Importance weights, and so Pareto k, know only the draws. Here the density is integrated along rays.
A ray belongs to one tail of one coordinate: it is a few lines parallel to that axis, which pass
through draws in the tail and run far beyond them. `unvisited_derivatives` deals with the mass that
the draws missed under the present prior.
"""

from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import special

from pymc_nefsens.analysis.estimators.importance import UnvisitedPoints
from pymc_nefsens.analysis.estimators.reweighting.moment_matching import MovedDraws
from pymc_nefsens.analysis.perturbation import Perturbation, Setting
from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.graph.density import all_finite, sum_factors
from pymc_nefsens.core.graph.factors import factor_inputs
from pymc_nefsens.core.memory import MEMORY_VALUES
from pymc_nefsens.core.values import Values, take_draws

#: The name of a variable, the side (-1 or 1), and the flat position of an element.
type _Tail = tuple[str, int, int]

_MOST_TAILS = 8
_TAIL_DRAWS, _LINES = 24, 6
#: Decides how many draws, and how many points on a line, are used, and so affects the results.
_MOST_VALUES = 4_000_000
#: The lines run from and to this many posterior standard deviations beyond the draws.
_NEAREST, _FARTHEST = 0.02, 2000
#: A log-likelihood is nearly flat if it falls by less than this per posterior sd.
_FLAT = 1.0


class _Ray(NamedTuple):
    """A quadrature rule for the region beyond one tail, with the log `factors` at its points."""

    values: Values
    positions: np.ndarray
    #: How far out each point lies, on the unconstrained scale.
    nodes: np.ndarray
    factors: dict[str, np.ndarray]
    #: Added to the sum of the factors, this gives the log of the mass that a point stands for.
    log_weights: np.ndarray

    def mass(self, changed: dict[str, np.ndarray], log_evidence: float = 0.0) -> np.ndarray:
        """Return the mass of each point, with other values for some factors."""
        factors = {name: changed.get(name, logp) for name, logp in self.factors.items()}
        return np.exp((sum_factors(factors, self.log_weights) - log_evidence).clip(max=500))


class _Lines(NamedTuple):
    """The unconstrained `points` of a ray, line after line, and the draw that each starts from."""

    positions: np.ndarray
    start: Values
    points: Values
    #: The grid that all lines share: its nodes, their cells, and which lie beyond the draws.
    nodes: np.ndarray
    widths: np.ndarray
    is_beyond: np.ndarray
    #: The share of the draws that lie in the tail.
    share: float

    @property
    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """The draw that each point starts from, and its node."""
        return self.positions, np.tile(self.nodes, _LINES)

    def log_weights(self, factors: Values, log_jacobian: np.ndarray) -> np.ndarray:
        """Return `_Ray.log_weights`, so that each line holds an equal part of the tail's mass."""
        logs = log_jacobian.reshape(_LINES, -1) + np.log(self.widths)
        totals = special.logsumexp(sum_factors(factors, logs.ravel()).reshape(_LINES, -1), 1)
        with np.errstate(invalid="ignore"):
            logs = logs + np.log(self.share / _LINES) - totals[:, None]
        return np.where(self.is_beyond, logs, -np.inf).ravel()


class UnvisitedMass:
    """Builds each ray once, since all but the changed factors are the same for every setting."""

    def __init__(self, draws: Draws, perturbation: Perturbation) -> None:
        self.draws, self.density, self.perturbation = draws, draws.density, perturbation
        self._rays: dict[_Tail, list[_Ray]] = {}
        self._outermost: dict[tuple[str, int], np.ndarray] = {}

    def points(
        self, setting: Setting, log_ratios: np.ndarray, moved: MovedDraws | None = None
    ) -> UnvisitedPoints | None:
        """Return the mass, if any, that a setting with these importance ratios adds.

        If the draws were `moved` towards the new posterior, only the mass beyond those counts.
        """
        if not self.density.is_computable:
            return None
        best_ratios = moved.log_ratios if moved else log_ratios
        log_evidence = special.logsumexp(best_ratios) - np.log(log_ratios.size)
        reached = moved and self.density.unconstrained(moved.values)

        def added_mass(ray: _Ray) -> np.ndarray:
            """Leave out what the present prior puts there, which is ordinary Monte Carlo error."""
            changed = self.perturbation.log_factors(ray.values, setting)
            return (ray.mass(changed, log_evidence) - ray.mass({})).clip(0)

        if not (tails := self._upweighted_tails(setting, log_ratios.ravel())):
            return None
        rays, masses = [], []
        for tail in tails:
            if tail not in self._rays:
                self._make_room()
                self._rays[tail] = self._build_rays(*tail)
            # A ray that leaves the ridge of the density finds too little, never too much.
            name, side, element = tail
            reach = (
                (side * reached[name].reshape(log_ratios.size, -1)[:, element]).max()
                if reached
                else -np.inf
            )
            candidates = [(ray, added_mass(ray) * (ray.nodes > reach)) for ray in self._rays[tail]]
            ray, mass = max(candidates, key=lambda candidate: candidate[1].sum())
            rays.append(ray)
            masses.append(mass)
        values = {n: np.concatenate([ray.values[n] for ray in rays]) for n in self.draws.free}
        positions, mass = (
            np.concatenate([ray.positions for ray in rays]),
            np.concatenate(masses),
        )
        return UnvisitedPoints(values, positions, mass / (1 + mass.sum())).resample()

    def _make_room(self) -> None:
        """Forget the oldest rays, if those of a large model fill much memory."""
        sizes = [sum(len(ray.nodes) for ray in rays) for rays in self._rays.values()]
        if sum(sizes) * self.density.parameter_count > MEMORY_VALUES / 2:
            del self._rays[next(iter(self._rays))]

    @cached_property
    def _visited(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The positions and unconstrained points of as many draws as `_MOST_VALUES` allows."""
        size = self.draws.size
        count = min(size, max(8 * _TAIL_DRAWS, _MOST_VALUES // self.density.parameter_count))
        positions = np.linspace(0, size - 1, count).round().astype(int)
        points = self.density.unconstrained(self.draws.at(positions))
        usable = all_finite(points)
        return positions[usable], take_draws(points, usable)

    def _find_outermost(self, name: str, side: int) -> np.ndarray:
        """Return a variable's most extreme visited points, as (element, point)."""
        positions, points = self._visited
        rows = points[name].reshape(len(positions), -1).T.astype(float)
        return np.argpartition(-side * rows, _LINES)[:, :_LINES].copy()

    def _upweighted_tails(self, setting: Setting, log_ratios: np.ndarray) -> list[_Tail]:
        """Return the continuous and the discrete tails whose draws gain the most weight."""
        positions, points = self._visited
        log_ratios, variables = log_ratios[positions], self.perturbation.variables(setting)
        if len(positions) <= 2 * _TAIL_DRAWS:
            return []
        ranked: list[tuple[float, _Tail]] = []
        movable = [*self.density.continuous, *self.density.discrete]
        for name, side in product(filter(variables.__contains__, movable), (-1, 1)):
            if (name, side) not in self._outermost:
                self._outermost[name, side] = self._find_outermost(name, side)
            gains = log_ratios[self._outermost[name, side]].mean(1)
            if name in self.density.discrete:
                # The weights say nothing of an element that never varies, so always try it.
                gains[(points[name] == points[name][0]).all(0).ravel()] = np.inf
            ranked += [(gains[i], (name, side, i)) for i in np.argsort(-gains)[:_MOST_TAILS]]
        tails = [tail for _, tail in sorted(ranked, reverse=True)]
        continuous = [tail for tail in tails if tail[0] in self.density.continuous]
        discrete = [tail for tail in tails if tail[0] in self.density.discrete]
        return continuous[:_MOST_TAILS] + discrete[:_MOST_TAILS]

    def _build_rays(self, name: str, side: int, element: int) -> list[_Ray]:
        """Return a ray for each way in which the other variables may follow one tail outward."""
        positions, points = self._visited
        # With this sign, the tail is always the upper one.
        coordinate = side * points[name].reshape(len(positions), -1)[:, element].astype(float)
        outer_first = np.argsort(-coordinate, kind="stable")
        is_discrete = name in self.density.discrete
        grid = _integer_grid if is_discrete else _real_grid

        def make_lines(tail_size: int, node_count: int) -> _Lines:
            innermost = coordinate[outer_first[tail_size]]
            if is_discrete and len(np.unique(coordinate)) < _TAIL_DRAWS:
                innermost = coordinate.min()
            tail = outer_first[: np.sum(coordinate >= innermost)]
            nodes, widths, is_beyond = grid(coordinate, innermost, node_count)
            origins = np.repeat(tail[np.linspace(2, len(tail) - 3, _LINES).astype(int)], len(nodes))
            start = take_draws(points, origins)
            moved = start | {name: start[name].astype(int if is_discrete else float)}
            moved[name].reshape(len(origins), -1)[:, element] = side * np.tile(nodes, _LINES)
            share = len(tail) / len(positions)
            return _Lines(positions[origins], start, moved, nodes, widths, is_beyond, share)

        node_count = int(np.clip(_MOST_VALUES / (self.density.cost * _MOST_TAILS * _LINES), 16, 60))
        lines = make_lines(_TAIL_DRAWS, node_count)
        if is_discrete:
            rays = [self._discrete_ray(name, lines)]
        else:
            paths = self.density.move_noncentered(name, lines.start, lines.points)
            rays = [self._ray(lines, lines.points, 0.0), *(self._ray(lines, *p) for p in paths)]
        # Those rays miss mass if other variables must adapt, so try the marginal density too.
        has_no_parents = factor_inputs(self.density.model).get(name) == [name]
        if (
            has_no_parents
            and np.ptp(coordinate)
            and (is_discrete or self.density.has_other_children(name))
        ):
            rays += self._extrapolate(name, make_lines(len(coordinate) // 10, 300), coordinate)
        return rays

    def _ray(self, lines: _Lines, points: Values, log_stretch: np.ndarray | float) -> _Ray:
        """Weigh points by the whole density and the log-Jacobian of the map that gave them."""
        factors, log_jacobian = self.density.factors(points)
        with np.errstate(invalid="ignore"):
            log_weights = lines.log_weights(factors, log_jacobian + log_stretch)
        return _Ray(self.density.constrained(points), *lines.places, factors, log_weights)

    def _discrete_ray(self, name: str, lines: _Lines) -> _Ray:
        """Weigh a discrete variable's other values, where its prior allows them."""
        is_allowed = np.isfinite(self.density.prior(name, lines.points)[0])
        column = is_allowed.reshape(-1, *[1] * (lines.start[name].ndim - 1))
        # A value that the prior rules out could be an index out of range.
        points = {**lines.points, name: np.where(column, lines.points[name], lines.start[name])}
        ray = self._ray(lines, points, np.where(is_allowed, 0, -np.inf))
        if lines.share < 1:
            return ray
        # With few values there is no tail to extrapolate. The other variables would adapt to a new
        # value and give it more mass, so allow for up to the three draws that a run may well lack.
        margin = np.clip(3 / len(self._visited[0]) / max(ray.mass({}).sum(), 1e-300), 1, 100)
        return ray._replace(log_weights=ray.log_weights + np.log(margin))

    def _extrapolate(self, name: str, lines: _Lines, coordinate: np.ndarray) -> list[_Ray]:
        """Continue the marginal likelihood as a ray, if it is nearly flat where the draws end.

        That needs no path for the other variables, which in a funnel or on a ridge must follow.
        """
        log_prior, log_jacobian = self.density.prior(name, lines.points)
        distances = (lines.nodes - lines.nodes[0]) / coordinate.std()
        tail_mean = (coordinate[coordinate >= lines.nodes[0]] - lines.nodes[0]).mean()
        # Fit the slope of the log-likelihood by matching the tail's mean.
        slopes, factors = np.linspace(-2 * _FLAT, 0, 41), {name: log_prior}
        logs = sum_factors(factors, log_jacobian)[: len(distances)] + np.log(lines.widths)
        with np.errstate(invalid="ignore"):
            means = special.softmax(logs + np.outer(slopes, distances), 1) @ distances
        slope = slopes[np.abs(means - tail_mean / coordinate.std()).argmin()]
        if slope < -_FLAT:
            return []
        log_weights = lines.log_weights(factors, log_jacobian + slope * np.tile(distances, _LINES))
        return [_Ray(self.density.constrained(lines.points), *lines.places, factors, log_weights)]


def _real_grid(x: np.ndarray, start: float, count: int) -> tuple[np.ndarray, ...]:
    """Return nodes from `start` upward, their cells' widths, and which lie beyond the draws `x`."""
    within = np.linspace(start, x.max(), min(count // 3, 60))
    beyond = (x.std() or 1.0) * np.geomspace(_NEAREST, _FARTHEST, count - len(within))
    edges = np.append(within, x.max() + beyond)
    nodes = (edges[1:] + edges[:-1]) / 2
    return nodes, np.diff(edges).clip(1e-300), nodes > x.max()


def _integer_grid(x: np.ndarray, start: float, count: int) -> tuple[np.ndarray, ...]:
    """Do as `_real_grid` for integers. Among a few values, any that no draw has is beyond them."""
    within = np.linspace(start, x.max() + 1, max(count // 3, _TAIL_DRAWS))
    beyond = x.max() + np.geomspace(2, _FARTHEST * (1 + x.std()), count - count // 3)
    edges = np.unique(np.append(within, beyond).round())
    nodes, has_few = (edges[1:] + edges[:-1] - 1) // 2, np.ptp(x) < _TAIL_DRAWS
    return nodes, np.diff(edges), ~np.isin(nodes, x) if has_few else nodes > x.max()
