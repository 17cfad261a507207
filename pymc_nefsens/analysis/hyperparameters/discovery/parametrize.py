"""Rebuild a model's factors and Deterministics with a placeholder for each hyperparameter."""

from collections.abc import Collection, Sequence

import pymc as pm
from pytensor.gradient import grad
from pytensor.graph import Variable, ancestors

from pymc_nefsens.analysis.hyperparameters.description import (
    Hyperparameter,
    ModelDescription,
    ParametrizedFactor,
    UnsupportedGraphError,
    may_be_unsupported,
)
from pymc_nefsens.analysis.hyperparameters.discovery.edges import find_edges
from pymc_nefsens.analysis.hyperparameters.discovery.find import find_hyperparameters
from pymc_nefsens.analysis.hyperparameters.discovery.potentials import weighted
from pymc_nefsens.analysis.hyperparameters.discovery.transforms import (
    has_custom_interval,
    support_inputs,
)
from pymc_nefsens.core.compat.pymc import MinibatchRandomVariable
from pymc_nefsens.core.compat.pymc.arguments import Argument, arguments
from pymc_nefsens.core.compat.pymc.shortcuts import with_true_gradients
from pymc_nefsens.core.compat.pymc.signatures import is_distribution
from pymc_nefsens.core.graph.cache import per_model
from pymc_nefsens.core.graph.copying import GraphCopier
from pymc_nefsens.core.graph.distribution import Kind
from pymc_nefsens.core.graph.factors import log_density_graph
from pymc_nefsens.core.graph.patterns import has_minibatch
from pymc_nefsens.core.graph.traversal import upstream
from pymc_nefsens.core.names import refers_to


def describe_model(model: pm.Model, names: Collection[str] = ()) -> ModelDescription:
    """Describe a model. A `pm.Data` among `names` is varied whatever its shape or type."""
    by_default = _describe(model, frozenset()).hyperparameters
    others = [data.name for data in model.data_vars if data.name not in by_default]
    return _describe(model, frozenset(d for d in others if any(refers_to(n, d) for n in names)))


@per_model
def _describe(model: pm.Model, named_data: frozenset[str]) -> ModelDescription:
    description = find_hyperparameters(model, named_data)
    shared = description.replaced_everywhere()
    copier = GraphCopier(model, {h.given: h.placeholder for h in shared})
    for variable in [*model.basic_RVs, *model.potentials, *model.deterministics]:
        _add_variable(model, description, copier, variable)
    for hyperparameter in shared:
        _complete_shared(description, hyperparameter)
    for rv in model.free_RVs:
        _check_transform(model, description, rv)
    return description


def _add_variable(
    model: pm.Model, description: ModelDescription, copier: GraphCopier, variable: Variable
) -> None:
    """Rebuild one variable if hyperparameters enter it, or record why they cannot be varied."""
    is_observed = variable in model.observed_RVs
    rv_arguments = description.arguments.get(variable.name, [])
    if is_observed and isinstance(variable.owner.op, MinibatchRandomVariable):
        unbatched = variable.owner.inputs[0]
        rv_arguments = list(arguments(unbatched.owner, set(model.named_vars.values())))
    roots = variable.owner.inputs if variable in copier.random else [variable]
    reached = upstream(roots, copier.random) | set(rv_arguments)
    entering = [
        hyperparameter
        for hyperparameter in description.hyperparameters.values()
        if not reached.isdisjoint(hyperparameter.arguments or [hyperparameter.given])
        or hyperparameter.potential == variable.name
    ]
    if not entering:
        return
    data = [model.rvs_to_values[variable]] if is_observed else []
    try:
        if has_minibatch([*roots, *data], copier.random):
            raise UnsupportedGraphError("a pm.Minibatch gives it only a random part of the data.")
        if variable in model.deterministics:
            with may_be_unsupported():
                copy = copier.expression(variable)
            for hyperparameter in entering:
                hyperparameter.deterministics[variable.name] = copy
        else:
            _add_factor(model, description, copier, variable, rv_arguments, entering)
    except UnsupportedGraphError as error:
        for hyperparameter in entering:
            hyperparameter.no_derivative = f"It cannot be varied in {variable.name}: {error}"
            hyperparameter.is_settable = False


def _add_factor(
    model: pm.Model,
    description: ModelDescription,
    copier: GraphCopier,
    variable: Variable,
    rv_arguments: list[Argument],
    entering: list[Hyperparameter],
) -> None:
    """Add the factor of `variable`, given its arguments and the hyperparameters that enter it."""
    logp, prior = _rebuild_density(model, copier, variable, entering)
    node_inputs = {a.node: copier.inputs[a.node] for a in rv_arguments if a.node in copier.inputs}
    needed = set(ancestors([logp, *copier.inputs.get(variable.owner, [])], copier.random))
    for_shape = [h for h in description.replaced_everywhere() if h.placeholder in needed]
    factor = ParametrizedFactor(
        name=variable.name,
        logp=logp,
        free=[rv.name for rv in model.free_RVs if rv in needed or rv is variable],
        hyperparameters=entering,
        inputs=list(dict.fromkeys([*entering, *for_shape])),
        prior=prior,
        arguments=rv_arguments,
        node_inputs=node_inputs,
    )
    factor.edges, reasons = find_edges(model, factor, copier)
    for hyperparameter, reason in reasons.items():
        hyperparameter.no_derivative = hyperparameter.no_derivative or reason
    factor.gradients = _differentiate(factor, [h for h in entering if not h.no_derivative])
    description.factors.append(factor)


def _rebuild_density(
    model: pm.Model, copier: GraphCopier, variable: Variable, entering: Sequence[Hyperparameter]
) -> tuple[Variable, Variable | None]:
    """Return a log-density with placeholders and, if it is that of a prior, its distribution."""
    prior = None
    if variable in model.potentials:
        with may_be_unsupported():
            logp = copier.expression(variable)
        for weight in (h for h in entering if h.potential):
            logp = weighted(logp, weight.placeholder)
    else:
        placeholders = {argument: h.placeholder for h in entering for argument in h.arguments}
        # The large terms of a sharp density would not cancel in single precision.
        value = variable.astype("float64") if variable.dtype == "float32" else variable
        with may_be_unsupported():
            distribution = copier.distribution(variable, placeholders)
            logp = log_density_graph(model, distribution, value)
        # A variable with a marginalised parent has only a density, as a Potential has.
        if variable in model.free_RVs and is_distribution(variable):
            prior = distribution
    logp = with_true_gradients(logp, copier.random)
    if any(map(is_distribution, upstream([logp], copier.random) - copier.random)):
        raise UnsupportedGraphError("it holds a random variable that is not the model's")
    return logp, prior


def _differentiate(
    factor: ParametrizedFactor, hyperparameters: Sequence[Hyperparameter]
) -> dict[Hyperparameter, Variable]:
    """Return the gradients that exist, and record the reason for each that does not."""
    if not hyperparameters:
        return {}
    placeholders = [hyperparameter.placeholder for hyperparameter in hyperparameters]
    try:
        with may_be_unsupported():
            gradients = grad(factor.logp.sum(), placeholders, disconnected_inputs="ignore")
    except UnsupportedGraphError as error:
        if len(hyperparameters) > 1:
            singly = (_differentiate(factor, [h]) for h in hyperparameters)
            return {h: gradient for single in singly for h, gradient in single.items()}
        cause = str(error).strip().partition("\n")[0]
        reason = f"PyTensor cannot differentiate the density of {factor.name} with respect to it"
        hyperparameters[0].no_derivative = f"{reason}: {cause}"
        return {}
    return dict(zip(hyperparameters, gradients, strict=True))


def _complete_shared(description: ModelDescription, hyperparameter: Hyperparameter) -> None:
    """Fill in what is known of a `pm.Data` or a coefficient only once all its uses are seen."""
    factors = description.factors_of([hyperparameter])
    if len(factors) == 1 and factors[0].prior is not None and not hyperparameter.deterministics:
        hyperparameter.variable = factors[0].name
    if not (factors or hyperparameter.deterministics or hyperparameter.no_derivative):
        hyperparameter.no_derivative = "No density or Deterministic depends on its value."
    kinds = [a.kind for a in description.all_arguments() if a.given is hyperparameter.given]
    if hyperparameter.given.ndim and Kind.SIMPLEX in kinds:
        hyperparameter.kind = Kind.SIMPLEX


def _check_transform(model: pm.Model, description: ModelDescription, rv: Variable) -> None:
    """Rule out the numbers inside a user's transform, which no copy of the model can change."""
    advice = "Give the bound to pm.Truncated instead."
    if has_custom_interval(model, rv):
        description.cannot_vary[f"{rv.name}.transform"] = f"It is an Interval transform. {advice}"
    # With the data in the prior's arguments replaced, only the transform's own data are left.
    without_data = GraphCopier(model, {data: data.type() for data in model.data_vars})
    in_transform = support_inputs(model, rv, list(map(without_data.expression, rv.owner.inputs)))
    for hyperparameter in description.hyperparameters.values():
        if hyperparameter.given in model.data_vars and hyperparameter.given in in_transform:
            reason = f"It moves a bound that the transform of {rv.name} holds. {advice}"
            hyperparameter.no_derivative, hyperparameter.is_settable = reason, False
