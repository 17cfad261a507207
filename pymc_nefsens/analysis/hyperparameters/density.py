"""Evaluate a factor's log-density and its derivatives on draws, at any values of its numbers."""

from collections.abc import Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import grad, pushforward
from pytensor.graph import Variable

from pymc_nefsens.analysis.hyperparameters.description import (
    Hyperparameter,
    Numbers,
    ParametrizedFactor,
)
from pymc_nefsens.core.compat.pymc.shortcuts import with_true_gradients
from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.graph.cache import per_model
from pymc_nefsens.core.graph.distribution import DescribedRV
from pymc_nefsens.core.graph.evaluation import DrawFunction
from pymc_nefsens.core.graph.factors import log_density_graph
from pymc_nefsens.core.values import Values


def log_density(
    model: pm.Model, factor: ParametrizedFactor, values: Values, numbers: Numbers
) -> np.ndarray:
    """Return a factor's log-density for each draw."""
    return log_density_and_gradients(model, factor, values, numbers, ())[0]


def log_density_and_gradients(
    model: pm.Model,
    factor: ParametrizedFactor,
    values: Values,
    numbers: Numbers,
    hyperparameters: Sequence[Hyperparameter],
) -> list[np.ndarray]:
    """Return the log-density for each draw, and then each gradient with axes (draw, ...)."""
    transformed = _has_transformed(model, factor, values)
    return _compile_gradients(model, factor, transformed, *hyperparameters)(values, numbers)


@per_model
def _compile_gradients(
    model: pm.Model, factor: ParametrizedFactor, transformed: bool, *hyperparameters: Hyperparameter
) -> DrawFunction:
    logp = _logp_from_transformed(model, factor) if transformed else factor.logp
    gradients = [factor.gradients[hyperparameter] for hyperparameter in hyperparameters]
    if hyperparameters and logp is not factor.logp:
        placeholders = [hyperparameter.placeholder for hyperparameter in hyperparameters]
        gradients = grad(logp.sum(), placeholders, disconnected_inputs="ignore")
    return factor.compile(model, [logp.sum(), *gradients])


def element_log_density(
    model: pm.Model, factor: ParametrizedFactor, values: Values, numbers: Numbers
) -> np.ndarray:
    """Return the log-density of each element of a factor, with axes (draw, ...)."""
    if not factor.logp.ndim:  # This has probably been compiled already.
        return log_density(model, factor, values, numbers)
    return _compile_elements(model, factor)(values, numbers)[0]


@per_model
def _compile_elements(model: pm.Model, factor: ParametrizedFactor) -> DrawFunction:
    return factor.compile(model, [factor.logp])


def element_scores(
    model: pm.Model,
    factor: ParametrizedFactor,
    values: Values,
    numbers: Numbers,
    hyperparameter: Hyperparameter,
    direction: np.ndarray,
    parents: Values,
) -> list[np.ndarray]:
    """Return each element's log-density, and its derivative as a hyperparameter moves.

    `direction` has the shape of the placeholder. `parents` gives some variables a single value for
    all draws, so that a matrix is factorised only once.
    """
    transformed = _has_transformed(model, factor, values)
    function = _compile_element_scores(model, factor, transformed, hyperparameter, *parents)
    return function(values, numbers, *parents.values(), direction)


@per_model
def _compile_element_scores(
    model: pm.Model,
    factor: ParametrizedFactor,
    transformed: bool,
    hyperparameter: Hyperparameter,
    *parents: str,
) -> DrawFunction:
    logp = _logp_from_transformed(model, factor) if transformed else factor.logp
    direction = hyperparameter.placeholder.type()
    score = pushforward(logp, hyperparameter.placeholder, direction, disconnected_outputs="ignore")
    return factor.compile(model, [logp, score], [*(model[name] for name in parents), direction])


def _has_transformed(model: pm.Model, factor: ParametrizedFactor, values: Values) -> bool:
    """Tell whether the draws come with transformed values of a prior's variable."""
    if factor.prior is None:
        return False
    name = model.rvs_to_values[model[factor.name]].name
    return name != factor.name and name in values


def _logp_from_transformed(model: pm.Model, factor: ParametrizedFactor) -> Variable:
    """Return a prior's log-density in terms of the transformed values, where that is more exact.

    A weight that underflowed to 0 still has a finite logarithm there. A stored value is used only
    where it agrees with the draw, which may have been edited since.
    """
    assert factor.prior is not None
    rv, node = model[factor.name], factor.prior.owner
    stored, transform = model.rvs_to_values[rv], model.rvs_to_transforms[rv]
    name = getattr(transform, "name", None)

    def agrees(value: Variable) -> Variable:
        rtol, atol = (1e-4, 1e-37) if rv.dtype == "float32" else (1e-6, 1e-300)
        return pt.isclose(value, rv, rtol=rtol, atol=atol)

    if isinstance(node.op, DescribedRV) and name in ("log", "interval"):
        logp = node.op.unconstrained_logp(rv, stored, agrees, *node.op.dist_params(node))
        if logp is not None:
            return logp
    if name == "simplex":
        logs = pt.special.log_softmax(pt.join(-1, stored, -stored.sum(-1, keepdims=True)), axis=-1)
        value = pt.exp(pt.where(agrees(pt.exp(logs)), logs, pt.log(rv)))
    elif name in ("log", "logodds"):
        is_current = agrees(transform.backward(stored, *node.inputs))
        unconstrained = pt.where(is_current, stored, transform.forward(rv, *node.inputs))
        value = transform.backward(unconstrained, *node.inputs)
    else:
        return factor.logp
    return with_true_gradients(log_density_graph(model, factor.prior, value), model.basic_RVs)


def require_in_support(
    draws: Draws,
    factor: ParametrizedFactor,
    numbers: Numbers,
    positions: slice,
    values: Values,
    logp: np.ndarray,
) -> None:
    """Raise an error if a block of draws, with its `logp`, has one that the model cannot give.

    A draw that only rounded onto the edge of its space is accepted: a tiny move takes it inside.
    """
    suspects = np.flatnonzero(~np.isfinite(logp))
    if not suspects.size:
        return
    towards_mean, towards_zero = {}, {}
    for name in factor.free:
        towards_mean[name] = towards_zero[name] = points = values[name][suspects]
        if points.dtype.kind == "f":
            precision = np.finfo(draws.model[name].dtype)
            eps = max(precision.eps, np.finfo(points.dtype).eps)
            towards_mean[name] = points + max(1e-9, 100 * eps) * (values[name].mean(0) - points)
            towards_zero[name] = points * (1 - max(1e-12, 4 * eps)) + precision.tiny ** (1 / 3)
    moved = [log_density(draws.model, factor, v, numbers) for v in (towards_mean, towards_zero)]
    outside = suspects[~np.isfinite(moved).any(0)]
    if outside.size:
        first = outside[0]
        chain, draw = divmod(positions.start + first, draws.length)
        shown = [f"{n} = {np.array2string(values[n][first], threshold=10)}" for n in factor.free]
        raise ValueError(
            f"The draws do not belong to the model: the log-density of {factor.name!r} is "
            f"{logp[first]} in chain {chain} at draw {draw}, where {', '.join(shown)}."
        )
