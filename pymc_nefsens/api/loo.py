"""Leave-one-out cross-validation by unit, for frequency tables of any size."""

from dataclasses import replace

import arviz_stats
import numpy as np
import pymc as pm
import xarray as xr
from scipy.special import logsumexp

from pymc_nefsens.analysis.mismatch import mismatch
from pymc_nefsens.api.prepare import prepare
from pymc_nefsens.core.adapters.fit import ModelLike, read_fit
from pymc_nefsens.core.coordinates import SAMPLE_DIMS
from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.inputs import whole_number
from pymc_nefsens.core.memory import require_storable
from pymc_nefsens.core.values import in_memory
from pymc_nefsens.distributions.observations import frequencies
from pymc_nefsens.distributions.rows import unit_log_likelihood

#: Pointwise values are returned for at most this many units.
_MAX_COMPARED_UNITS = 10_000_000


def loo(
    idata: xr.DataTree,
    *,
    model: ModelLike | None = None,
    var_name: str | None = None,
    max_draws: int = 4000,
) -> arviz_stats.ELPDData:
    """Estimate how well a model predicts new data, for `arviz.compare`.

    This is ArviZ's Pareto-smoothed leave-one-out, with two differences. It computes the
    log-likelihood itself. And where a mixture has ``counts``, it leaves out one unit at a time
    however large the table is, at a cost that follows the rows.

    Parameters
    ----------
    idata : xarray.DataTree
        Posterior draws. They need not be relabelled.
    model : pymc.Model or bambi.Model, optional
        By default, the enclosing ``with`` block's.
    var_name : str, optional
        The observed variable, if there are several.
    max_draws : int, default 4000
        The chains are thinned to at most this many draws in all.

    Returns
    -------
    arviz_stats.ELPDData
        Its pointwise values have one entry per unit, as `arviz.compare` needs. Above ten million
        units only the totals are given.

    Raises
    ------
    ValueError
        If the draws are not from this model's posterior.

    Examples
    --------
    >>> import arviz as az, pymc_nefsens as nef
    >>> table, scores = nef.datasets.death_notices(), {}
    >>> for k in (1, 2):
    ...     with nef.mixture_model(
    ...         table["notices"], nef.families.Poisson(), k, m=0.5, mu0=2, counts=table["days"]
    ...     ):
    ...         scores[f"k={k}"] = nef.loo(nef.sample(random_seed=1, progressbar=False))
    >>> az.compare(scores).index[0]
    'k=2'
    """
    max_draws = whole_number(max_draws, "max_draws", least=100)
    idata, model = read_fit(idata, model)
    draws = prepare(idata, model)
    name = _observed_name(draws.model, var_name)
    if reason := mismatch(draws):
        raise ValueError(f"There is no estimate, because {reason}.")
    # The draws as they were given, so that the result is ArviZ's whatever their labels.
    posterior = Draws.unchecked(idata, draws.model).posterior[draws.free]
    per_chain = max(1, max_draws // draws.chains)
    posterior = in_memory(posterior.thin(draw=-(-draws.length // per_chain)))
    draws = Draws(posterior, draws.model)
    log_likelihood, counts = _log_likelihood_by_row(draws, name)

    # A row with the same likelihood in all draws, as when censored at 0, has no tail to smooth.
    informative = np.ptp(log_likelihood, axis=(0, 1)) > 1e-12
    if not informative.any():
        raise ValueError(f"The likelihood of {name!r} is the same in every draw.")
    elpd, pareto_k = log_likelihood[0, 0].copy(), np.zeros(counts.size)
    rows = xr.Dataset({name: ((*SAMPLE_DIMS, "row"), log_likelihood.compress(informative, -1))})
    tree = xr.DataTree.from_dict({"posterior": posterior, "log_likelihood": rows})
    result = arviz_stats.loo(tree, pointwise=True)
    elpd[informative], pareto_k[informative] = result.elpd_i, result.pareto_k

    units = int(counts.sum())
    in_sample = logsumexp(log_likelihood, axis=(0, 1)) - np.log(draws.size)

    def per_unit(by_row: np.ndarray) -> xr.DataArray | None:
        if units > _MAX_COMPARED_UNITS:
            return None
        return xr.DataArray(by_row.repeat(counts), dims="unit")

    return replace(
        result,
        elpd=float(counts @ elpd),
        se=float(np.sqrt(units * np.cov(elpd, fweights=counts))),
        p=float(counts @ (in_sample - elpd)),
        n_data_points=units,
        elpd_i=per_unit(elpd),
        pareto_k=per_unit(pareto_k),
        log_weights=None,
    )


def _observed_name(model: pm.Model, var_name: str | None) -> str:
    names = [rv.name for rv in model.observed_RVs]
    if var_name is None and len(names) == 1:
        return names[0]
    if var_name not in names:
        raise ValueError(
            f"var_name must be one of the observed variables {names}, but it is {var_name!r}."
        )
    return str(var_name)


def _log_likelihood_by_row(draws: Draws, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return one unit's log-likelihood as (chain, draw, row), and the counts, where not 0."""
    evaluate = unit_log_likelihood(draws.model, name)
    _, counts = evaluate(draws.at(np.zeros(1, int)))
    counts = frequencies(counts, "counts").ravel().astype(np.int64)
    require_storable(draws.chains, draws.length, counts.size, "rows")
    log_likelihood = np.empty((draws.size, np.count_nonzero(counts)))
    for positions, block in draws.blocks(draws.free, width=counts.size):
        by_row, _ = evaluate(block)
        log_likelihood[positions] = by_row.reshape(len(by_row), -1)[:, counts > 0]
    return log_likelihood.reshape(*draws.shape, -1), counts[counts > 0]
