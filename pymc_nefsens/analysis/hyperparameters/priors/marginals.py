"""Describing a prior by univariate distributions, one for each number that users think of."""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_nefsens.core.compat.pymc.signatures import distribution_name, parameters
from pymc_nefsens.core.graph.variables import shapes_of


class Marginal(NamedTuple):
    """An array that is computed from a variable, and its distribution under the prior."""

    distribution: Variable
    value: Variable
    #: Selects the variable's elements that the array stands for.
    index: Any = ...
    #: The names of the array's elements, if it stands for none of the variable's.
    labels: list[str] | None = None


def marginals(model: pm.Model, distribution: Variable, x: Variable) -> list[Marginal]:
    """Return the marginals of `x`, given its parents, or raise `NotImplementedError`."""
    node, name = distribution.owner, distribution_name(distribution.owner.op)
    given = {key: node.inputs[i] for i, (key, _) in parameters(node.op, node.inputs).items()}
    match name:
        case "HalfStudentT":  # PyMC has no CDF for it.
            square = (x / given["sigma"]) ** 2
            return [Marginal(pm.Beta.dist(0.5, given["nu"] / 2), square / (given["nu"] + square))]
        case "MvNormal":
            return [Marginal(pm.Normal.dist(given["mu"], _root_of_diagonal(given["cov"])), x)]
        case "MvStudentT":
            nu, sigma = given["nu"][..., None], _root_of_diagonal(given["scale"])
            return [Marginal(pm.StudentT.dist(nu, mu=given["mu"], sigma=sigma), x)]
        case "ZeroSumNormal":
            lengths = x.shape[-node.op.ndim_supp :]
            return [
                Marginal(pm.Normal.dist(0, given["sigma"] * (1 - 1 / lengths).prod() ** 0.5), x)
            ]
        case "Dirichlet":
            a = given["a"]
            return [Marginal(pm.Beta.dist(a, a.sum(-1, keepdims=True) - a), x)]
        case "RandomWalk" if node.op.ndim_supp == 1:
            [steps] = marginals(model, given["innovation_dist"], pt.diff(x))
            return [steps._replace(index=np.s_[..., 1:])]
        case "LKJCorr" if x.ndim == node.op.ndim_supp == 2:
            return [_correlations(model, x, given["eta"], x.name)]
        case "LKJCholeskyCov" if x.ndim == 1:
            [(size,)] = shapes_of(model, given["sd_dist"])
            factor = pm.math.expand_packed_triangular(size, x)
            sds = pt.sqrt((factor**2).sum(1))
            [of_sds] = marginals(model, given["sd_dist"], sds)
            return [
                of_sds._replace(labels=[f"{x.name}_stds[{i}]" for i in range(size)]),
                _correlations(model, factor / sds[:, None], given["eta"], f"{x.name}_corr", size),
            ]
    if node.op.ndim_supp:
        raise NotImplementedError(f"The marginals of {name} are not known.")
    return [Marginal(distribution, x)]


def _root_of_diagonal(matrix: Variable) -> Variable:
    return pt.sqrt(pt.diagonal(matrix, axis1=-2, axis2=-1))


def _correlations(
    model: pm.Model, factor: Variable, eta: Variable, name: str, size: int | None = None
) -> Marginal:
    """Return the marginal of the correlations under LKJ, given their Cholesky factor."""
    size = size or shapes_of(model, factor)[0][0]
    rows, columns = np.triu_indices(size, 1)
    shape, correlations = eta - 1 + size / 2, (factor[rows] * factor[columns]).sum(1)
    labels = [f"{name}[{i}, {j}]" for i, j in zip(rows, columns, strict=True)]
    return Marginal(pm.Beta.dist(shape, shape), (1 + correlations) / 2, labels=labels)
