"""Find the numbers in a model that could have been set differently."""

from collections import Counter
from collections.abc import Collection

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_nefsens.analysis.hyperparameters.description import Hyperparameter, ModelDescription
from pymc_nefsens.analysis.hyperparameters.discovery.expressions import coefficients, operands_of
from pymc_nefsens.analysis.hyperparameters.discovery.literals import (
    NAME_CLASH,
    imputed_name,
    unvaried_numbers,
    user_function_graphs,
)
from pymc_nefsens.analysis.hyperparameters.discovery.offsets import non_centered_offsets
from pymc_nefsens.analysis.hyperparameters.discovery.potentials import potential_weights
from pymc_nefsens.core.compat.pymc.arguments import Argument, arguments
from pymc_nefsens.core.compat.pymc.signatures import distribution_name, is_distribution
from pymc_nefsens.core.graph.distribution import MATRICES, Kind
from pymc_nefsens.core.graph.traversal import upstream
from pymc_nefsens.core.graph.variables import shapes_of

NAME_IT = "Name it in hyperparameters= to include it."


def find_hyperparameters(model: pm.Model, named_data: Collection[str]) -> ModelDescription:
    """Return a description without factors. Any `pm.Data` in `named_data` counts if it can."""
    named = set(model.named_vars.values())
    distributions = filter(is_distribution, model.basic_RVs)
    description = ModelDescription({v.name: list(arguments(v.owner, named)) for v in distributions})
    choices = [
        (rv.name, argument)
        for rv in model.free_RVs
        for argument in description.arguments.get(rv.name, [])
        if argument.is_choice
    ]
    prior_choices = {argument for _, argument in choices}

    varied_data = _select_data(model, description, prior_choices, named_data)
    _add_shared_data(model, description, prior_choices, varied_data)
    for variable, argument in choices:
        _add_argument(model, description, variable, argument, varied_data)

    for weight in potential_weights(model):
        description.add(weight)

    offsets = non_centered_offsets(model)
    for hyperparameter in description.hyperparameters.values():
        if hyperparameter.variable in offsets:
            reason = f"It belongs to the offsets of a non-centred model. {NAME_IT}"
            hyperparameter.not_by_default = reason
    description.cannot_vary |= unvaried_numbers(model, description)
    return description


def _select_data(
    model: pm.Model,
    description: ModelDescription,
    prior_choices: Collection[Argument],
    named_data: Collection[str],
) -> set[Variable]:
    """Return the `pm.Data` to vary, and record why any other that might be a choice is not."""
    named, random = set(model.named_vars.values()), set(model.basic_RVs)
    given_to_priors = {argument.given for argument in prior_choices}
    in_priors = operands_of(given_to_priors, random)
    functions = [graph for rv in random for graph in user_function_graphs(rv, named)]
    in_functions = upstream(functions, random)
    observed = upstream([model.rvs_to_values[rv] for rv in model.observed_RVs], random)
    # Exposures, counts and censoring flags are as much data as the observations are.
    fixed = [a.given for a in description.all_arguments() if a.kind in (Kind.KNOWN, Kind.STRUCTURE)]
    measured = observed | upstream(fixed, random)

    varied, cannot_vary = set(), description.cannot_vary
    for data in model.data_vars:
        is_real = data.dtype.startswith("float")
        is_candidate = (data.ndim == 0 or data in given_to_priors) and data not in observed
        if data in observed and data.name in named_data:
            cannot_vary[data.name] = "It holds observed data."
        elif data in in_functions:
            cannot_vary[data.name] = (
                "A function given to a distribution uses it directly. To vary it, pass it to that "
                "distribution as an argument."
            )
        elif data.name in named_data or (is_candidate and is_real):
            varied.add(data)
        elif is_candidate:
            cannot_vary[data.name] = f"It is a pm.Data of whole numbers. {NAME_IT}"
        elif (is_real or data in in_priors) and data not in measured:
            reason = "It is a pm.Data array that is not given directly to a prior."
            cannot_vary[data.name] = f"{reason} {NAME_IT}"
    return varied


def _add_shared_data(
    model: pm.Model,
    description: ModelDescription,
    prior_choices: Collection[Argument],
    varied_data: Collection[Variable],
) -> None:
    """Add each varied `pm.Data`, unless its only use is to be one argument of one prior."""
    times_given = Counter(argument.given for argument in prior_choices)
    graphs = [a.given for a in description.all_arguments() if a not in prior_choices]
    graphs += [given for given in times_given if given not in model.data_vars]
    graphs += [*model.potentials, *model.deterministics]
    used_elsewhere = upstream(graphs, set(model.basic_RVs))
    for data in model.data_vars:
        if data in varied_data and (data in used_elsewhere or times_given[data] != 1):
            kinds = {argument.kind for argument in prior_choices if argument.given is data}
            kind = kinds.pop() if len(kinds) == 1 else Kind.REAL
            placeholder = _placeholder(data.name, data.type.shape)
            description.add(Hyperparameter(data.name, data, placeholder, kind))


def _add_argument(
    model: pm.Model,
    description: ModelDescription,
    variable: str,
    argument: Argument,
    varied_data: set[Variable],
) -> None:
    """Add an argument of the prior of `variable`, or the numbers that it is computed with."""
    given, random = argument.given, set(model.basic_RVs)
    imputed = imputed_name(model, variable)
    name = f"{imputed or variable}.{argument.name}"
    if given in model.data_vars:
        if given in varied_data and given.name not in description.hyperparameters:
            description.add(_from_argument(given.name, variable, argument))
    elif not upstream([given], random).isdisjoint(random | varied_data):
        # The arguments of imputed data belong to the likelihood.
        if imputed is None:
            taken = {*model.data_vars, *(h.given for h in description.hyperparameters.values())}
            is_sd = argument.name.rpartition(".")[2] == "sigma"
            for role, number in coefficients(given, random, taken, is_sd).items():
                if (label := f"{name}.{role}") not in model.named_vars:
                    placeholder = _placeholder(label, number.type.shape)
                    description.add(Hyperparameter(label, number, placeholder))
    elif argument.is_ambiguous:
        description.cannot_vary[name] = (
            f"The same number occurs in another argument of {variable}, and PyMC's graph does not "
            "tell whether the two should move together. To vary it, make it a pm.Data."
        )
    elif name in model.named_vars:
        description.cannot_vary[name + NAME_CLASH] = "A variable of the model has the same name."
    elif imputed is None or f"{imputed}_observed" not in description.arguments:
        description.add(_from_argument(name, variable, argument))
    # In the remaining cases, the argument also belongs to the observed part of imputed data.
    elif distribution_name(model[variable].owner.op) == "PartialObserved":
        description.cannot_vary[name] = (
            "PyMC gives the observed and the missing values of this distribution one density."
        )
    elif given.ndim:
        description.cannot_vary[name] = (
            "It is an array that imputation has split between the observed and the missing values. "
            "To vary it, make it a pm.Data and name it in hyperparameters=."
        )
    else:
        of_observed = description.arguments[f"{imputed}_observed"]
        both = [argument, *(a for a in of_observed if a.name == argument.name)]
        description.add(Hyperparameter(name, given, _placeholder(name, ()), argument.kind, both))


def _from_argument(name: str, variable: str, argument: Argument) -> Hyperparameter:
    node = argument.node
    is_custom = distribution_name(getattr(node.op, "base_rv_op", node.op)) == "Custom"
    full_ndim = node.default_output().ndim - node.op.ndim_supp + argument.core_ndim
    # A custom log-density need not broadcast, and a matrix per element would cost too much.
    is_broadcast = not (is_custom or argument.kind in MATRICES or argument.given.ndim > full_ndim)
    # Censoring limits keep the dimensions that they were typed with.
    is_broadcast &= argument.kind is not Kind.ATOM
    shape = broadcast_shape(argument) if is_broadcast else argument.given.type.shape
    placeholder = _placeholder(name, shape)
    return Hyperparameter(
        name, argument.given, placeholder, argument.kind, [argument], variable, is_broadcast
    )


def _placeholder(name: str, shape: tuple[int | None, ...]) -> Variable:
    # `pt.tensor` would try to read a name such as "1|g_sigma" as a dtype, and fail.
    return pt.TensorType("float64", shape)(name)


def broadcast_shape(argument: Argument, model: pm.Model | None = None) -> tuple:
    """Return the distribution's batch shape followed by the argument's core shape.

    Without a model, lengths that depend on its data are None.
    """
    node = argument.node
    graphs = node.default_output(), node.inputs[argument.position]
    output, value = [v.type.shape for v in graphs] if model is None else shapes_of(model, *graphs)
    return (*output[: len(output) - node.op.ndim_supp], *value[len(value) - argument.core_ndim :])
