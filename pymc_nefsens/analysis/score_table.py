"""The score of every draw by every hyperparameter."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from pymc_nefsens.analysis import weights
from pymc_nefsens.analysis.columns import Columns
from pymc_nefsens.analysis.fit import Fit
from pymc_nefsens.analysis.selection import Catalogue, Hyperparameter
from pymc_nefsens.draws import Block
from pymc_nefsens.graph.scores import element_scores, log_density, scores
from pymc_nefsens.graph.signatures import Kind
from pymc_nefsens.graph.sources import Source
from pymc_nefsens.graph.terms import Term


def score_table(fit: Fit, catalogue: Catalogue, chosen: Sequence[Hyperparameter]) -> Columns:
    """Return one column per hyperparameter. A draw on the edge of its space has a score of NaN."""
    summed: dict[Source, list[int]] = defaultdict(list)
    by_element: dict[Source, list[int]] = defaultdict(list)
    for column, hyperparameter in enumerate(chosen):
        group = summed if hyperparameter.element is None else by_element
        group[hyperparameter.source].append(column)
    sums = {
        source: membership([chosen[i].entries for i in columns], catalogue.values[source].size)
        for source, columns in summed.items()
    }
    terms = catalogue.parts.terms_of([*summed, *by_element])
    width = len(chosen) + sum(catalogue.values[source].size for source in summed)

    table = Columns(fit.chains, fit.length, len(chosen))
    for block in fit.blocks({name for term in terms for name in term.variables}, 2 * width):
        size = block.draws.stop - block.draws.start
        result = np.zeros((len(chosen), size))
        for term in terms:
            sources = [source for source in term.sources if source in summed]
            logp, *gradients = scores(fit.model, term, sources, block.values, catalogue.values)
            unusable = np.where(usable_draws(fit, catalogue, term, block, logp), 0, np.nan)
            for source, gradient in zip(sources, gradients, strict=True):
                if source.kind is Kind.SIMPLEX:
                    gradient = weights.slopes(catalogue.values[source], gradient)
                result[summed[source]] += sums[source] @ gradient.reshape(size, -1).T + unusable
            for source in (source for source in term.sources if source in by_element):
                arguments = source, np.ones(()), block.values, catalogue.values
                slopes = element_scores(fit.model, term, *arguments)[1].reshape(size, -1)
                elements = np.array([chosen[column].element for column in by_element[source]])
                result[by_element[source]] += slopes[:, elements].T + unusable
        table.write(block.chain, block.draws, result.T)
    return table


def membership(groups: Sequence[np.ndarray], size: int) -> sparse.csr_array:
    """Return the matrix that sums a vector of `size` entries over each group of positions."""
    ends = np.cumsum([0, *map(len, groups)])
    return sparse.csr_array((np.ones(ends[-1]), np.concatenate(groups), ends), (len(groups), size))


def usable_draws(
    fit: Fit, catalogue: Catalogue, term: Term, block: Block, logp: np.ndarray
) -> np.ndarray:
    """Tell which draws have a finite density, and refuse any that the model cannot have given.

    A draw that only rounded onto the edge of its space is inside it after the smallest move.
    """
    usable = np.isfinite(logp)
    if usable.all():
        return usable
    towards_mean, inwards = {}, {}
    for name in term.variables:
        draws = block.values[name]
        towards_mean[name] = inwards[name] = bad = draws[~usable]
        if draws.dtype.kind == "f":
            towards_mean[name] = bad + 1e-9 * (draws.mean(0) - bad)
            inwards[name] = bad * (1 - 1e-12) + 1e-100
    moved = [log_density(fit.model, term, d, catalogue.values) for d in (towards_mean, inwards)]
    outside = ~np.isfinite(moved).any(0)
    if outside.any():
        draw = np.flatnonzero(~usable)[outside.argmax()]
        shown = ", ".join(
            f"{name} = {np.array2string(block.values[name][draw], threshold=10)}"
            for name in term.variables
        )
        raise ValueError(
            f"The draws do not belong to the model: the log-density of {term.name!r} is "
            f"{logp[draw]} in chain {block.chain} at draw {block.draws.start + draw}, "
            f"where {shown}."
        )
    return usable
