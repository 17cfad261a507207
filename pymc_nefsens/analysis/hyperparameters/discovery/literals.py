"""List the numbers in a prior that are not hyperparameters, so that none is left out silently."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Apply, Constant, Variable

from pymc_nefsens.analysis.hyperparameters.description import ModelDescription
from pymc_nefsens.analysis.hyperparameters.discovery.expressions import (
    Occurrence,
    is_conversion,
    numbers_in,
    operands_of,
)
from pymc_nefsens.analysis.hyperparameters.discovery.offsets import is_standard_normal
from pymc_nefsens.analysis.hyperparameters.discovery.rescaling import Rescalings
from pymc_nefsens.core.compat.pymc import (
    CustomDistRV,
    CustomSymbolicDistRV,
    MinibatchRandomVariable,
    logprob_dispatcher,
)
from pymc_nefsens.core.compat.pymc.arguments import arguments
from pymc_nefsens.core.compat.pymc.signatures import distribution_name, is_distribution
from pymc_nefsens.core.compat.pytensor import ops
from pymc_nefsens.core.graph.distribution import MATRICES
from pymc_nefsens.core.graph.patterns import known_value, op_type, strip_broadcasting
from pymc_nefsens.core.graph.traversal import downstream, upstream
from pymc_nefsens.core.reasons import Reason

#: Follows the name of an argument if a variable of the model has that name too.
NAME_CLASH = " (the argument)"
MAKE_IT_DATA = "To vary a number in it, make that number a pm.Data."
_FIXED_ARGUMENTS = {
    ("Wishart", "nu"): "PyMC takes it as a whole number, which has no derivative.",
    ("ICAR", "zero_sum_stdev"): "It only sets how closely the values sum to 0.",
    ("Interpolated", "pdf_points"): "It is a prior that is given as a table.",
}


def unvaried_numbers(model: pm.Model, description: ModelDescription) -> dict[str, Reason]:
    """Return the places where the prior has numbers that the description lacks, with reasons."""
    search = _Search(model, description)
    for rv, name in search.random.items():
        search.check_distribution(rv, name)
    for potential in model.potentials:
        search.check_potential(potential)
    search.check_expressions()
    return search.reasons


class _Search:
    """Collects `reasons` by the name of an argument, a variable or a Potential."""

    def __init__(self, model: pm.Model, description: ModelDescription) -> None:
        self.model = model
        listed = [*description.hyperparameters, *description.cannot_vary]
        self.described = {name.removesuffix(NAME_CLASH) for name in listed}
        self.varied = {h.given for h in description.replaced_everywhere()}
        #: Every random variable, with the name under which its numbers are reported.
        self.random = dict(_with_hidden_variables({rv: rv.name for rv in model.basic_RVs}))
        self.named = {*model.named_vars.values(), *self.random}
        self.observed = {rv.name for rv in model.observed_RVs}
        self.rescalings = Rescalings(model, description)
        self.reasons: dict[str, Reason] = {}
        # The arguments that `check_distribution` leaves to `check_expressions`.
        self.in_priors: dict[str, Variable] = {}
        self.in_likelihood: dict[str, Variable] = {}
        self.covariances: list[Variable] = []

    def check_distribution(self, rv: Variable, name: str) -> None:
        imputed, named = imputed_name(self.model, name), self.named
        is_prior = name not in self.observed and imputed is None
        for argument in arguments(rv.owner, named) if is_distribution(rv) else ():
            label, given = f"{imputed or name}.{argument.name}", argument.given
            key = distribution_name(argument.node.op), argument.name.rpartition(".")[2]
            if is_prior and key in _FIXED_ARGUMENTS:
                self.reasons[label] = _FIXED_ARGUMENTS[key]
            elif not argument.is_choice or label in self.described:
                continue
            elif is_prior and named.isdisjoint(upstream([given], named)):
                # Discovery describes every constant argument that it sees, so this one is hidden.
                reason = f"It is inside a marginalised part of the model. {MAKE_IT_DATA}"
                self.reasons[label] = reason
            else:
                (self.in_priors if is_prior else self.in_likelihood)[label] = given
            if argument.kind in MATRICES:
                self.covariances.append(given)
        if is_prior and any(numbers_in(user_function_graphs(rv, named), ())):
            self.reasons[name] = (
                "Its own function holds numbers. To vary one, pass it to the distribution as an "
                "argument."
            )

    def check_potential(self, potential: Variable) -> None:
        # Once its weight is a pm.Data, the square in a penalty is not worth a mention.
        has_data = not upstream([potential], self.random).isdisjoint(self.model.data_vars)
        occurrences = numbers_in([potential], self.named - {potential})
        if any(not (has_data and is_conversion(*pair)) for pair in occurrences):
            self.reasons[potential.name] = f"It is a Potential. {MAKE_IT_DATA}"

    def check_expressions(self) -> None:
        """Look for unnamed numbers in whatever leads to a prior, or acts as one elsewhere."""
        leads_to_prior = upstream(self.in_priors.values(), self.random)
        covariates = self._covariates()
        acts_as_prior = self._acts_as_prior(covariates)
        deterministics = {graph.name: graph for graph in self.model.deterministics}
        for label, graph in (self.in_priors | self.in_likelihood | deterministics).items():
            stop = self.named - {graph} if self.model.named_vars.get(label) is graph else self.named
            if graph in leads_to_prior and label not in self.in_likelihood:
                pairs = {pair for pair in numbers_in([graph], stop) if not _is_square(*pair)}
            else:
                found = numbers_in((upstream([graph], stop) - stop) & acts_as_prior, stop)
                pairs = {(r, n) for r, n in found if not (is_conversion(r, n) or n in covariates)}
            pairs = {(result, number) for result, number in pairs if number not in self.varied}
            # A shared scalar that the model does not know as a pm.Data has no name either.
            is_shared = known_value(graph) is not None and not isinstance(graph, Constant)
            if pairs or (is_shared and graph.ndim == 0 and graph not in self.named):
                self.reasons[label] = self._why_unnamed(pairs)

    def _why_unnamed(self, occurrences: Collection[Occurrence]) -> Reason:
        scales = {None if n.ndim else self.rescalings.scale_for(r) for r, n in occurrences}
        if not scales or None in scales:
            return f"It is an expression with numbers that have no name. {MAKE_IT_DATA}"
        names = " and ".join(sorted(map(str, scales)))
        return f"Its numbers only rescale a variable, so varying {names} has the same effect."

    def _covariates(self) -> set[Variable]:
        """Return the arrays in the likelihood that have an axis as long as one of the data's.

        Those that multiply standard normal variables one to one are the scales of a prior instead.
        """
        model, graphs = self.model, self.in_likelihood.values()
        data = upstream([model.rvs_to_values[rv] for rv in model.observed_RVs], self.random)
        # Imputation has shortened the observations, but its mask keeps their shape.
        data |= {v for v in upstream(graphs, self.random) if getattr(v, "dtype", "") == "bool"}
        lengths = {n for value in map(known_value, data) if value is not None for n in value.shape}
        operands = operands_of(graphs, self.random)
        shapes = {v: value.shape for v in operands if (value := known_value(v)) is not None}
        covariates = {v for v, shape in shapes.items() if np.prod(shape) > 1 and lengths & {*shape}}
        for product in (v for v in operands if op_type(v) in (ops.Mul, ops.Dot)):
            inputs = [strip_broadcasting(v, self.named) for v in product.owner.inputs]
            scales = [v for v in inputs if len(set(shapes.get(v, ()))) == 1]
            for z in inputs:
                if z in model.free_RVs and is_standard_normal(z, self.named):
                    covariates -= {scale for scale in scales if scale.ndim >= z.ndim > 0}
        return covariates

    def _acts_as_prior(self, covariates: set[Variable]) -> set[Variable]:
        """Return the parts of the likelihood's graph that can be read as part of the prior.

        These are computed from parameters before any covariate enters, or make up a covariance
        matrix, as the kernel of a Gaussian process does.
        """
        random = self.random
        likelihood = upstream([*self.in_likelihood.values(), *self.model.potentials], random)
        parameters = {v for v in random if v not in self.model.observed_RVs}
        before_covariates = downstream(parameters, likelihood, random)
        before_covariates -= downstream(covariates, likelihood, random)
        matrices = [*self.covariances, *(v for v in likelihood if op_type(v) is ops.Cholesky)]
        return likelihood & (before_covariates | upstream(matrices, random))


def _is_square(result: Variable, number: Variable) -> bool:
    return op_type(result) is ops.Pow and is_conversion(result, number) and number.data == 2


def imputed_name(model: pm.Model, name: str) -> str | None:
    """Return the name of the imputed variable that this is the observed or missing part of."""
    stem = name.rpartition("_")[0]
    halves = {f"{stem}_observed", f"{stem}_unobserved"}
    return stem if name in halves and halves <= model.named_vars.keys() else None


def user_function_graphs(rv: Variable, named: Collection[Variable]) -> list[Variable]:
    """Return the graphs of the functions that the user gave to a distribution or to its parts."""
    parts = upstream(rv.owner.inputs, named) - set(named)
    nodes = {v.owner for v in (rv, *parts) if is_distribution(v)}
    return [graph for node in nodes for graph in _function_graphs(node)]


def _function_graphs(node: Apply) -> list[Variable]:
    op = getattr(node.op, "base_rv_op", node.op)
    if isinstance(op, CustomSymbolicDistRV) and op.inline_logprob:
        return ops.inner_graph(op).outputs[:1]
    if distribution_name(op) == "EulerMaruyama":
        value = node.default_output().type()
        drift_and_noise = op.sde_fn(value, *(v.type() for v in node.inputs[2:-1]))
        return [pt.as_tensor(term) * value for term in drift_and_noise]
    if not isinstance(op, CustomDistRV | CustomSymbolicDistRV):
        return []
    inputs = node.inputs if op is node.op else node.inputs[:-2]
    placeholders = [v.type() if isinstance(v.type, pt.TensorType) else v for v in inputs]
    try:
        return [pt.as_tensor(logprob_dispatcher(op, [node.default_output().type()], *placeholders))]
    except NotImplementedError:  # It has a function to draw from it, but no density.
        return []


def _with_hidden_variables(variables: Mapping[Variable, str]) -> Iterator[tuple[Variable, str]]:
    """Yield random variables with their names, then any that marginalisation or batching wraps."""
    yield from variables.items()
    wrapped = [v for v in variables if isinstance(v.owner.op, ops.OpFromGraph)]
    for node in dict.fromkeys(v.owner for v in wrapped if not is_distribution(v)):
        hidden_name = getattr(node.op, "marginalized_name", None) or node.op.name
        hidden = {
            inner: variables.get(outer, inner.name or hidden_name)
            for inner, outer in zip(ops.inline_ofg_node(node), node.outputs, strict=True)
            if isinstance(inner.type, pt.TensorType)
        }
        yield from _with_hidden_variables(hidden)
    for variable, name in variables.items():
        if op_type(variable) is MinibatchRandomVariable:
            yield from _with_hidden_variables({variable.owner.inputs[0]: name})
