"""Fisher information of the common priors, from formulas.

Simulation would do for these too, but not for the vague ones, such as Gamma(0.001, 0.001), half of
whose draws underflow to 0.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Apply

from pymc_nefsens.analysis.hyperparameters.description import Hyperparameter, ParametrizedFactor
from pymc_nefsens.analysis.hyperparameters.discovery.find import broadcast_shape
from pymc_nefsens.analysis.hyperparameters.naming import Catalog, Entry
from pymc_nefsens.core.compat.pymc.arguments import Argument
from pymc_nefsens.core.compat.pymc.signatures import distribution_name, is_distribution, parameters
from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.graph.cache import per_model
from pymc_nefsens.core.graph.distribution import DescribedRV, Kind
from pymc_nefsens.core.graph.evaluation import DrawFunction
from pymc_nefsens.core.trigamma import trigamma, trigamma_drop, trigamma_excess

# These decide over how many draws of the parents the median is taken, and so change the steps.
_TABLE_VALUES, _FEWEST_PARENT_DRAWS, _MOST_PARENT_DRAWS = 1_000_000, 50, 4000


def exact_information(
    draws: Draws, catalog: Catalog, factor: ParametrizedFactor, entries: Sequence[Entry]
) -> list[np.ndarray] | None:
    """Return a table with axes (draw of the parents, element) per entry of one hyperparameter.

    Returns None if no formula applies.
    """
    hyperparameter = entries[0].hyperparameter
    argument = _sole_argument(catalog.model, factor, hyperparameter)
    if argument is None or entries[0].element is not None:
        return None
    information = _evaluate_formula(draws, catalog, factor, argument)
    if information is None:
        return None
    of_position, of_vector = information
    shape, number = of_position.shape[1:], catalog.numbers[hyperparameter]
    of_position = of_position.reshape(len(of_position), -1)
    origins = np.broadcast_to(np.arange(number.size).reshape(number.shape), shape).ravel()
    tables = []
    for entry in entries:
        positions = entry.positions
        if number.shape != shape:
            positions = np.flatnonzero(np.isin(origins, positions))
        table = of_position[:, positions]
        if of_vector is not None:
            vectors = np.unique(positions // shape[-1])
            if len(positions) == len(vectors) * shape[-1]:  # The entry moves whole vectors.
                table = of_vector.reshape(len(of_vector), -1)[:, vectors]
        tables.append(table)
    return tables


@per_model
def natural_power(
    model: pm.Model, factor: ParametrizedFactor, hyperparameter: Hyperparameter
) -> float | None:
    """Return the power of a hyperparameter in which a prior is an exponential family, if any."""
    random, powers = set(model.basic_RVs), set()
    for argument in (a for a in factor.arguments if hyperparameter.enters(a, random)):
        node = argument.node
        name = parameters(node.op, node.inputs)[argument.position][0]
        power = _NATURAL_POWERS.get(f"{distribution_name(node.op)}.{name}")
        is_plain = argument.given is hyperparameter.given and argument.stands_alone
        is_own = bool(hyperparameter.arguments) or node is model[factor.name].owner
        if not (is_plain and is_own and power and argument.exponent):
            return None
        powers.add(power * argument.exponent)
    return powers.pop() if len(powers) == 1 else None


def _sole_argument(
    model: pm.Model, factor: ParametrizedFactor, hyperparameter: Hyperparameter
) -> Argument | None:
    """Return the argument that a hyperparameter is, if it enters the prior in no other way."""
    random = set(model.basic_RVs)
    match [argument for argument in factor.arguments if hyperparameter.enters(argument, random)]:
        case [argument] if argument.given is hyperparameter.given and argument.stands_alone:
            return argument
    return None


def _evaluate_formula(
    draws: Draws, catalog: Catalog, factor: ParametrizedFactor, argument: Argument
) -> tuple[np.ndarray, np.ndarray | None] | None:
    """Return the information about each position of an argument, with axes (draw, position...).

    For a vector, also return that about a shift of all its positions, per degree of freedom.
    """
    node, distribution = argument.node, distribution_name(argument.node.op)
    parameter = parameters(node.op, node.inputs)[argument.position][0]
    key = f"{distribution}.{parameter}"
    formula = _SCALARS.get(key) or _VECTORS.get(key)
    if isinstance(node.op, DescribedRV):
        formula = node.op.fisher_information(parameter)
    # Weights are divided by their sum, which stays at 1.
    exponent = 1.0 if argument.kind is Kind.SIMPLEX else argument.exponent
    if formula is None or exponent is None:
        return None

    shape = broadcast_shape(argument, catalog.model)
    size = np.prod(shape, dtype=int) * (shape[-1] if distribution == "MvNormal" else 1)
    count = np.clip(_TABLE_VALUES // size, _FEWEST_PARENT_DRAWS, _MOST_PARENT_DRAWS)
    names, function = _compile_parameters(catalog.model, factor, node)
    results = function(draws.thin(factor.parents, count), catalog.numbers)
    # What does not depend on the parents comes as one row repeated.
    results = [(result if result.strides[0] else result[:1]).astype(float) for result in results]
    values = dict(zip(names, results, strict=True))

    of_position, of_vector = formula(**values) if key in _VECTORS else (formula(**values), None)
    if exponent != 1:
        # The chain rule, since the parameter is this power of the argument.
        of_position = of_position * (exponent * values[parameter] ** (1 - 1 / exponent)) ** 2
    if of_vector is not None:
        dof = max(1, shape[-1] - (distribution == "Dirichlet"))
        of_vector = np.broadcast_to(of_vector / dof, (len(of_vector), *shape[:-1]))
    return np.broadcast_to(of_position, (len(of_position), *shape)), of_vector


@per_model
def _compile_parameters(
    model: pm.Model, factor: ParametrizedFactor, node: Apply
) -> tuple[list[str], DrawFunction]:
    """Compile the parameters of a distribution, each with as many batch axes as it has."""
    batch_ndim, inputs = node.default_output().ndim - node.op.ndim_supp, factor.node_inputs[node]
    graphs = {
        name: pt.atleast_Nd(inputs[i], n=batch_ndim + core_ndim)
        for i, (name, core_ndim) in parameters(node.op, node.inputs).items()
        if inputs[i] in model.basic_RVs or not is_distribution(inputs[i])
    }
    return list(graphs), factor.compile(model, list(graphs.values()))


def _degrees_of_freedom(nu: np.ndarray, **_: Any) -> np.ndarray:
    rational = (nu + 5) / (2 * nu * (nu + 1) * (nu + 3))
    exact = (trigamma(nu / 2) - trigamma((nu + 1) / 2)) / 4 - rational
    # The terms above cancel for large nu.
    return np.where(nu < 1e3, exact, 3.5 / nu**4 - 13 / nu**5)


def _lkj(n: np.ndarray, eta: np.ndarray, **_: Any) -> np.ndarray:
    size = int(n.flat[0])
    return sum((trigamma_drop(eta + k / 2, (size - 1 - k) / 2) for k in range(size - 1)), 0 * eta)


def _dirichlet(a: np.ndarray, **_: Any) -> tuple[np.ndarray, np.ndarray]:
    size, total = a.shape[-1], a.sum(-1, keepdims=True)
    # The sum of 1/a less size²/total, written without a difference.
    unequal = ((size * a / total - 1) ** 2 / a).sum(-1)
    rest = (trigamma_excess(a) / a**2 - size * trigamma_excess(total) / total**2).sum(-1)
    return trigamma_drop(a, total - a), unequal + rest


def _normal_means(cov: np.ndarray, **_: Any) -> tuple[np.ndarray, np.ndarray]:
    precision = np.linalg.inv(cov)
    return np.diagonal(precision, axis1=-2, axis2=-1), precision.sum((-2, -1))


def _over_square(constant: float, scale: str) -> Callable[..., np.ndarray]:
    return lambda **values: constant / values[scale] ** 2


_NORMALS = ("Normal", "LogNormal")
_WITH_NORMAL_SCALE = ("HalfNormal", "ZeroSumNormal", "AutoRegressive", "ICAR")
_SCALARS: dict[str, Callable] = {
    **{f"{name}.mu": _over_square(1, "sigma") for name in _NORMALS},
    **{f"{name}.sigma": _over_square(2, "sigma") for name in (*_NORMALS, *_WITH_NORMAL_SCALE)},
    "Cauchy.alpha": _over_square(0.5, "beta"),
    "Cauchy.beta": _over_square(0.5, "beta"),
    "HalfCauchy.beta": _over_square(0.5, "beta"),
    "Laplace.mu": _over_square(1, "b"),
    "Laplace.b": _over_square(1, "b"),
    "Exponential.scale": _over_square(1, "scale"),
    "StickBreakingWeights.alpha": _over_square(1, "alpha"),
    "Pareto.alpha": _over_square(1, "alpha"),
    "StudentT.mu": lambda nu, sigma, **_: (nu + 1) / (nu + 3) / sigma**2,
    "StudentT.sigma": lambda nu, sigma, **_: 2 * nu / (nu + 3) / sigma**2,
    "StudentT.nu": _degrees_of_freedom,
    "HalfStudentT.sigma": lambda nu, sigma, **_: 2 * nu / (nu + 3) / sigma**2,
    "HalfStudentT.nu": _degrees_of_freedom,
    "Gamma.alpha": lambda alpha, **_: trigamma(alpha),
    "Gamma.scale": lambda alpha, scale, **_: alpha / scale**2,
    "InvGamma.alpha": lambda alpha, **_: trigamma(alpha),
    "InvGamma.beta": lambda alpha, beta, **_: alpha / beta**2,
    "Beta.alpha": lambda alpha, beta, **_: trigamma_drop(alpha, beta),
    "Beta.beta": lambda alpha, beta, **_: trigamma_drop(beta, alpha),
    "Bernoulli.p": lambda p, **_: 1 / (p * (1 - p)),
    "Categorical.p": lambda p, **_: 1 / (p * (1 - p)),
    "Multinomial.p": lambda n, p: n[..., None] / (p * (1 - p)),
    "Poisson.mu": lambda mu, **_: 1 / mu,
    "LKJCorr.eta": _lkj,
    "LKJCholeskyCov.eta": _lkj,
}
_LINEAR = (
    "Normal.mu LogNormal.mu MvNormal.mu Gamma.alpha InvGamma.alpha InvGamma.beta Beta.alpha "
    "Beta.beta Dirichlet.a StickBreakingWeights.alpha LKJCorr.eta LKJCholeskyCov.eta "
    "conjugate_prior.m conjugate_prior.mu0"
)
_NATURAL_POWERS = {
    **dict.fromkeys(_LINEAR.split(), 1),
    **dict.fromkeys(["Exponential.scale", "Gamma.scale", "Laplace.b"], -1),
    **{f"{name}.sigma": -2 for name in (*_NORMALS, "HalfNormal", "ZeroSumNormal")},
}
# These return the information about each position, and about a shift of all of them together.
_VECTORS: dict[str, Any] = {"Dirichlet.a": _dirichlet, "MvNormal.mu": _normal_means}
