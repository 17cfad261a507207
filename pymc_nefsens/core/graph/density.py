"""A model's whole log-density, on the unconstrained scale on which its samplers move."""

from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import CircularTransform, Transform
from pytensor.gradient import NullTypeGradError, grad
from pytensor.graph import Variable, ancestors
from pytensor.tensor import TensorType
from pytensor.tensor.random import basic

from pymc_nefsens.core.compat.pymc import CustomDistRV, remove_minibatched_nodes
from pymc_nefsens.core.compat.pymc.shortcuts import keep_underflowed_logs
from pymc_nefsens.core.compat.pymc.signatures import distribution_name, is_distribution
from pymc_nefsens.core.graph.cache import per_model
from pymc_nefsens.core.graph.copying import changed_model
from pymc_nefsens.core.graph.evaluation import DrawFunction, compile_over_draws, compiled_per_model
from pymc_nefsens.core.graph.factors import factor_inputs
from pymc_nefsens.core.graph.patterns import has_minibatch, is_noise, op_type, runs_in_python
from pymc_nefsens.core.graph.variables import free_inputs, transformed_graph
from pymc_nefsens.core.values import Values, count_draws, take_draws

_LOOP_COST = 100_000  # The least `cost` of a model that runs in Python, one draw at a time.
# The last two parameters of these are a location and a scale.
_LOCATION_SCALE = (
    basic.NormalRV,
    basic.StudentTRV,
    basic.CauchyRV,
    basic.LaplaceRV,
    basic.LogisticRV,
)


class PriorsOnly(pm.Model):
    """Some of the priors of a model whose likelihood is unknown, and so its density too."""


class JointDensity:
    """Evaluates the density at many points at once.

    `values` are the free variables as the posterior stores them, and `points` the same on the
    unconstrained scale. Both map each free variable's name to an array with a leading draw axis.
    """

    def __init__(self, model: pm.Model, draw: Values) -> None:
        """`draw` holds the values of any one draw, which give the sizes of the variables."""
        self.model = model = _with_all_data(model)
        self._draw = draw
        self.parameter_count = sum(array.size for array in draw.values())
        self._value_vars = {rv.name: model.rvs_to_values[rv] for rv in model.free_RVs}
        #: The variables that have a density, so that they may be moved by any amount.
        self.continuous = [
            rv.name for rv in model.free_RVs if rv.dtype.startswith("float") and not has_atom(rv)
        ]
        self.discrete = [rv.name for rv in model.free_RVs if not rv.dtype.startswith("float")]

    @cached_property
    def cost(self) -> int:
        """The cost of one evaluation: the total size of the variables and of their parameters."""
        total = int(np.sum(_sizes(self.model)(self._draw)))
        is_slow = any(map(runs_in_python, _intermediates(self.model)))
        return max(total, _LOOP_COST) if is_slow else total

    @property
    def is_computable(self) -> bool:
        """False if PyMC has no density for the model, or a noisy one, as for `pm.Simulator`."""
        if isinstance(self.model, PriorsOnly):
            return False
        intermediates = _intermediates(self.model)
        return bool(intermediates) and not any(map(is_noise, intermediates))

    def unconstrained(self, values: Values) -> dict[str, np.ndarray]:
        """Return the points for these values. One on the boundary of its support is not finite."""
        return dict(zip(self._value_vars, _to_unconstrained(self.model)(values), strict=True))

    def constrained(self, points: Values) -> dict[str, np.ndarray]:
        """Return the values of the free variables at these points."""
        values = _from_unconstrained(self.model, *self.model.free_RVs)(self._by_value_name(points))
        return dict(zip(self._value_vars, values, strict=True))

    def factors(self, points: Values) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return the log-density of each variable and Potential, and the log-Jacobian."""
        *logps, log_jacobian = self._factors_or_nan(points)
        names = [variable.name for variable in _factor_variables(self.model)]
        return dict(zip(names, logps, strict=True)), log_jacobian

    def log_density(self, points: Values) -> np.ndarray:
        """Return the log-density with its Jacobian, which is -inf wherever it is undefined."""
        return sum_factors(*self.factors(points))

    def prior(self, name: str, points: Values) -> list[np.ndarray]:
        """Return one free variable's log-density, and the log-Jacobian, without the data's cost."""
        return _prior(self.model, name)(self._by_value_name(points))

    def gradient(self, points: Values) -> dict[str, np.ndarray]:
        """Return the log-density's gradient for each continuous variable that has one."""
        names, function = _gradient(self.model, *self.continuous)
        return dict(zip(names, function(self._by_value_name(points)), strict=True))

    def move_noncentered(
        self, name: str, start: Values, moved: Values
    ) -> list[tuple[dict[str, np.ndarray], np.ndarray]]:
        """Move the variables whose location or scale depends on `name` along with it.

        `moved` differs from `start` only in `name`. Those variables keep their standardised values,
        as in a non-centred model. Returns a list of one pair, the new points and the log-Jacobian
        of that map, or an empty list if there are no such variables.
        """
        model, points, changed = self.model, dict(moved), {name}
        log_jacobian = np.zeros(len(moved[name]))
        for rv in filter(self._is_location_scale, model.free_RVs):
            parameters = rv.owner.op.dist_params(rv.owner)[-2:]
            if changed.isdisjoint(free_inputs(model, parameters)):
                continue
            changed.add(rv.name)
            (location, scale), (new_location, new_scale) = (
                _from_unconstrained(model, *parameters)(self._by_value_name(state))
                for state in (start, points)
            )
            with np.errstate(all="ignore"):
                stretch = np.broadcast_to(new_scale / scale, start[rv.name].shape)
                points[rv.name] = new_location + stretch * (start[rv.name] - location)
                log_jacobian += np.log(stretch).reshape(len(stretch), -1).sum(1)
        return [(points, log_jacobian)] if len(changed) > 1 else []

    def has_other_children(self, name: str) -> bool:
        """Tell whether a variable enters a Potential, or a prior that `move_noncentered` skips."""
        model = self.model
        priors = [rv for rv in model.free_RVs if not self._is_location_scale(rv)]
        inputs = factor_inputs(model)
        others = [v.name for v in [*priors, *model.potentials] if v.name != name]
        return any(name in inputs.get(other, ()) for other in others)

    def _is_location_scale(self, rv: Variable) -> bool:
        return isinstance(rv.owner.op, _LOCATION_SCALE) and not self.model.rvs_to_transforms[rv]

    def _factors_or_nan(self, points: Values) -> list[np.ndarray]:
        """Give NaN where the model raises an error, as a solver may far from the draws."""
        try:
            return _factors(self.model)(self._by_value_name(points))
        except (ArithmeticError, IndexError, ValueError):
            # If the model fails at a real draw too, the cause is not the point, and this raises.
            at_draw = _factors(self.model)(self._by_value_name(self.unconstrained(self._draw)))
        # Halve the points until those that fail stand alone.
        count = count_draws(points)
        if count == 1:
            return [np.full(1, np.nan, logp.dtype) for logp in at_draw]
        halves = (
            self._factors_or_nan(take_draws(points, half))
            for half in (slice(count // 2), slice(count // 2, None))
        )
        return list(map(np.concatenate, zip(*halves, strict=True)))

    def _by_value_name(self, points: Values) -> Values:
        """Rename the points as PyMC's value variables are named: `sigma_log__` for `sigma`."""
        return {value.name: points[name] for name, value in self._value_vars.items()}


def _factor_variables(model: pm.Model) -> list[Variable]:
    return [*model.basic_RVs, *model.potentials]


@per_model
def _logps(model: pm.Model) -> list[Variable]:
    logps = model.logp(_factor_variables(model), jacobian=False, sum=False)
    return [keep_underflowed_logs(logp, model.value_vars) for logp in logps]


@per_model
def _factor_graphs(model: pm.Model) -> list[Variable]:
    """Return the log-density of each factor, and then the log-Jacobian."""
    jacobians = [
        _log_jacobian(transform, model.rvs_to_values[rv], rv).sum()
        for rv in model.free_RVs
        if (transform := model.rvs_to_transforms[rv]) is not None
    ]
    log_jacobian = pt.sum(model.replace_rvs_by_values(jacobians))
    return [*(logp.sum() for logp in _logps(model)), log_jacobian]


_factors = compiled_per_model(_factor_graphs)


@per_model
def _intermediates(model: pm.Model) -> list[Variable]:
    """Return the intermediate results in the density, or none if PyMC cannot derive it."""
    try:
        _logps(model)
    except NotImplementedError:
        return []
    except TypeError:  # This is how a CustomDist without a `logp` fails.
        if any(issubclass(op_type(v), CustomDistRV) for v in ancestors(model.basic_RVs)):
            return []
        raise
    return [variable for variable in ancestors(_factor_graphs(model)) if variable.owner]


@compiled_per_model
def _sizes(model: pm.Model) -> list[Variable]:
    inputs = [v for rv in model.basic_RVs for v in rv.owner.inputs]
    arrays = [v for v in inputs if isinstance(v.type, TensorType) and not is_distribution(v)]
    return [pt.as_tensor(v.size) for v in [*_factor_variables(model), *arrays]]


@compiled_per_model
def _to_unconstrained(model: pm.Model) -> list[Variable]:
    return [transformed_graph(model, rv) for rv in model.free_RVs]


@compiled_per_model
def _from_unconstrained(model: pm.Model, *graphs: Variable) -> list[Variable]:
    return model.replace_rvs_by_values(list(graphs))


@compiled_per_model
def _prior(model: pm.Model, name: str) -> list[Variable]:
    graphs = _factor_graphs(model)
    return [graphs[model.free_RVs.index(model[name])], graphs[-1]]


@per_model
def _gradient(model: pm.Model, *names: str) -> tuple[list[str], DrawFunction]:
    variables = {name: model.rvs_to_values[model[name]] for name in names}
    graphs = _gradients(pt.add(*_factor_graphs(model)), variables)
    return list(graphs), compile_over_draws(model, list(graphs.values()))


def sum_factors(factors: Values, rest: np.ndarray) -> np.ndarray:
    """Add `rest` to the factors' log-densities, and give -inf wherever the sum is not finite."""
    with np.errstate(invalid="ignore"):
        total = sum(factors.values(), rest.astype(float))
    return np.where(np.isfinite(total), total, -np.inf)


def all_finite(points: Values) -> np.ndarray:
    """Tell at which points every coordinate is finite."""
    return np.all([np.isfinite(x).reshape(len(x), -1).all(1) for x in points.values()], 0)


def has_atom(rv: Variable) -> bool:
    """Tell whether a prior, or a component of it, has a point mass."""
    parts = [v for v in rv.owner.inputs if is_distribution(v) and v.name is None]
    is_atomic = distribution_name(rv.owner.op) in ("Censored", "DiracDelta")
    return is_atomic or any(map(has_atom, parts))


def _log_jacobian(transform: Transform, value: Variable, rv: Variable) -> Variable:
    if isinstance(transform, CircularTransform):
        # Samplers leave an angle unbounded, but the density integrates to 1 over a single turn.
        return pt.switch(pt.abs(value) < np.pi + 1e-6, 0.0, -np.inf)
    return transform.log_jac_det(value, *rv.owner.inputs)


def _gradients(total: Variable, variables: dict[str, Variable]) -> dict[str, Variable]:
    """Differentiate, leaving out the variables that reach an operation without a gradient."""
    try:
        gradients = grad(total, list(variables.values()), disconnected_inputs="ignore")
    except (NotImplementedError, NullTypeGradError):
        if len(variables) == 1:
            return {}
        singles = (_gradients(total, {name: variable}) for name, variable in variables.items())
        return {name: gradient for single in singles for name, gradient in single.items()}
    return dict(zip(variables, gradients, strict=True))


def _with_all_data(model: pm.Model) -> pm.Model:
    """Return the model itself, or a copy in which each `pm.Minibatch` is all of its data."""
    # A Potential scales its batch up by hand, in a way that cannot be undone.
    roots = [*model.basic_RVs, *model.rvs_to_values.values()]
    if not has_minibatch(roots) or has_minibatch(model.potentials):
        return model
    copy = changed_model(model, {}, {})
    for rv in copy.free_RVs:
        copy.set_initval(rv, None)  # PyMC cannot rewrite a model that has initial values.
    return remove_minibatched_nodes(copy)
