"""Sample again under settings that reweighting cannot reach."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm
import xarray as xr

from pymc_nefsens.analysis.fit import Fit
from pymc_nefsens.analysis.other_priors import Estimates, Setting, doubts_about, weighted_means
from pymc_nefsens.analysis.quantities import Quantities
from pymc_nefsens.analysis.selection import Catalogue
from pymc_nefsens.draws import SAMPLE_DIMS
from pymc_nefsens.graph.rebuilding import changed_model
from pymc_nefsens.labels.relabeling import relabel_like
from pymc_nefsens.sampling.entry import sample

type Refit = tuple[Estimates, dict[str, np.ndarray]]


def refitted(
    asked: Quantities,
    catalogue: Catalogue,
    settings: Sequence[Setting],
    seeds: Sequence[int],
    executor: Executor | None,
    sample_kwargs: Mapping[str, Any],
) -> list[Refit]:
    """Return the estimates under each setting from a fit of its own, and the doubts about them."""
    models = [changed_model(asked.fit.model, catalogue.changed(setting)) for setting in settings]
    # The number of chains is fixed, since by default it follows the number of cores.
    options = {"chains": 4, "progressbar": False, **sample_kwargs, "relabel": False}
    if executor is None:
        fits = (
            sample(model=m, random_seed=s, **options) for m, s in zip(models, seeds, strict=True)
        )
        return [_estimates(asked, model, idata) for model, idata in zip(models, fits, strict=True)]
    # A worker may not start processes, and the standard pickle cannot carry a model.
    jobs = [cloudpickle.dumps((model, {"cores": 1} | options)) for model in models]
    futures = [executor.submit(_sample_pickled, *job) for job in zip(jobs, seeds, strict=True)]
    try:
        return [_estimates(asked, m, f.result()) for m, f in zip(models, futures, strict=True)]
    finally:
        for future in futures:
            future.cancel()


def _sample_pickled(job: bytes, seed: int) -> xr.DataTree:
    model, options = cloudpickle.loads(job)
    return sample(model=model, random_seed=seed, **options)


def _estimates(asked: Quantities, model: pm.Model, idata: xr.DataTree) -> Refit:
    first = asked.fit
    fit = Fit(relabel_like(idata, first.labelled.idata, model), model)
    fit.posterior = _laid_out_like(fit.posterior, first.posterior)
    again = Quantities(fit, asked.variables, None, asked.coords, asked.functions)
    tables, size = again.columns(), (fit.chains, fit.length)
    return weighted_means(tables, np.full(size, 1 / np.prod(size))), doubts_about(again, tables)


def _laid_out_like(posterior: xr.Dataset, first: xr.Dataset) -> xr.Dataset:
    """Give the draws the dimensions that the user's functions expect, and NaN for any not drawn."""
    size = tuple(posterior.sizes[dim] for dim in SAMPLE_DIMS)
    variables = {}
    for name, old in first.data_vars.items():
        if old.dims[:2] != SAMPLE_DIMS:
            variables[name] = old.variable
        elif name in posterior:
            variables[name] = xr.Variable(old.dims, posterior[name].values)
        else:
            variables[name] = xr.Variable(old.dims, np.broadcast_to(np.nan, size + old.shape[2:]))
    coords = first.drop_dims(SAMPLE_DIMS).coords
    return xr.Dataset(variables, coords).assign_coords({d: posterior[d] for d in SAMPLE_DIMS})
