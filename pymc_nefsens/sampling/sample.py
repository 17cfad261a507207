"""`sample`: the compiled sampler where it applies, and `pm.sample` everywhere else."""

import logging
import os
from concurrent.futures import Executor
from copy import deepcopy
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_nefsens.core.adapters.fit import ModelLike, read_model
from pymc_nefsens.core.executors import require_executor
from pymc_nefsens.core.inputs import whole_number
from pymc_nefsens.core.memory import require_storable
from pymc_nefsens.core.reasons import Reason
from pymc_nefsens.mixtures.conjugate import (
    ConjugateMixture,
    read_conjugate_mixture,
    require_components,
)
from pymc_nefsens.mixtures.relabel.relabel import may_need_relabeling, relabel_new_draws
from pymc_nefsens.sampling.compiled_sampler import sample_compiled
from pymc_nefsens.sampling.engine.sampler import Settings
from pymc_nefsens.sampling.failures import keeping_draws, require_returnable
from pymc_nefsens.sampling.nuts import drop_variables, nuts_reasons, sample_with_pymc

# A child of PyMC's logger, so that its messages appear, and are silenced, along with PyMC's.
_log = logging.getLogger("pymc.nefsens")

# Error bars of derivatives need a few thousand effective draws.
COMPILED_DRAWS, NUTS_DRAWS = 10_000, 5_000
COMPILED_TUNE = 200


def sample(
    draws: int | None = None,
    *,
    tune: int | None = None,
    chains: int | None = None,
    cores: int | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
    relabel: bool = True,
    compute_convergence_checks: bool = True,
    executor: Executor | None = None,
    model: ModelLike | None = None,
    **kwargs: Any,
) -> xr.DataTree:
    """Draw from a model's posterior, and give mixture components consistent labels.

    A conjugate mixture goes to the compiled sampler, however it was built. Any other model goes
    to `pymc.sample`. The log says which ran.

    Parameters
    ----------
    draws : int, optional
        Draws per chain. The default is 10,000 for the compiled sampler and 5,000 otherwise.
    tune : int, optional
        Draws per chain to discard first. The compiled sampler adapts in pilot runs before these,
        so its default is only 200.
    chains : int, default 4
        The number of chains.
    cores : int, optional
        How many chains run at once; by default, up to the number of processors. The draws do not
        depend on it.
    random_seed : int or numpy.random.Generator, optional
        Makes the draws repeatable.
    progressbar : bool, default True
        Whether to show progress.
    relabel : bool, default True
        Whether to undo label switching, as `relabel` does by default. Without it, the compiled
        sampler returns exchangeable components in a random order at every draw.
    compute_convergence_checks : bool, default True
        Whether to log warnings about R-hat, the effective sample size and the labels.
    executor : concurrent.futures.Executor, optional
        Where to run the chains, such as a Dask client's ``get_executor()``. The draws are those of
        a local run.
    model : pymc.Model or bambi.Model, optional
        By default, the enclosing ``with`` block's.
    **kwargs
        Options of `pymc.sample`, such as ``target_accept``. Giving any selects `pymc.sample`.

    Returns
    -------
    xarray.DataTree
        The groups that `pymc.sample` returns, and the record of any relabelling. If a step after
        sampling fails, the log says so and the draws are returned without it.

    Examples
    --------
    >>> import pymc_nefsens as nef
    >>> x = nef.datasets.insulating_fluid()["minutes"]
    >>> model = nef.mixture_model(x, nef.families.Exponential(), k=2, m=0.05, mu0=1.0)
    >>> idata = nef.sample(model=model, random_seed=1, progressbar=False)
    >>> idata["posterior"]["mu"].mean(["chain", "draw"]).round().values
    array([ 2., 20.])
    """
    model = read_model(model)
    chains = 4 if chains is None else whole_number(chains, "chains", least=1)
    cores = min(chains, os.cpu_count() or 1) if cores is None else whole_number(cores, "cores", 1)
    draws = None if draws is None else whole_number(draws, "draws", least=1)
    tune = None if tune is None else whole_number(tune, "tune", least=0)
    require_executor(executor)
    if (names := kwargs.get("var_names")) is not None:
        kwargs["var_names"] = [names] if isinstance(names, str) else list(names)
    require_returnable(model, kwargs)
    mixture, check = read_conjugate_mixture(model), compute_convergence_checks

    if mixture is not None and not kwargs:
        draws = draws or COMPILED_DRAWS
        tune = COMPILED_TUNE if tune is None else tune
        require_components(mixture.k)
        require_storable(chains, draws, 2 * mixture.k)
        _log.info(f"Sampling {chains} chains of {draws:,} draws with the compiled sampler.")
        rng = np.random.default_rng(deepcopy(random_seed))  # PyMC copies a generator too.
        settings = Settings(draws, tune, chains, cores, rng, progressbar, executor)
        idata, reasons = sample_compiled(model, mixture, settings, relabel, check)
        if relabel:
            idata = _relabel(idata, model, check, mixture)
    else:
        given = ", ".join(kwargs)
        cause = f"it was given {given}" if mixture else "this is not a conjugate mixture"
        _log.info("Sampling with pm.sample, because %s.", cause)
        kwargs.update(draws=draws or NUTS_DRAWS, tune=tune, chains=chains, cores=cores)
        kwargs.update(random_seed=random_seed, progressbar=progressbar, executor=executor)
        idata, reasons = _sample_and_relabel(model, kwargs, relabel, check)
    for reason in reasons:
        _log.warning(reason)
    return idata


def _sample_and_relabel(
    model: pm.Model, options: dict[str, Any], relabel: bool, check: bool
) -> tuple[xr.DataTree, list[Reason]]:
    """Return the draws of `pm.sample`, and if `check` any convergence warnings."""
    added = []
    if relabel and (names := options.get("var_names")) is not None and may_need_relabeling(model):
        # Relabelling needs all the free variables.
        added = [rv.name for rv in model.free_RVs if rv.name not in names]
        options = options | {"var_names": [*names, *added]}
    idata, reasons = sample_with_pymc(model, **options), []
    if relabel:
        idata = _relabel(idata, model, check)
    if check:
        with keeping_draws("Checking convergence"):
            reasons = nuts_reasons(idata, model)
    if added:
        with keeping_draws("Dropping the variables that are not in var_names"):
            idata = drop_variables(idata, model, added)
    return idata, reasons


def _relabel(
    idata: xr.DataTree, model: pm.Model, check: bool, mixture: ConjugateMixture | None = None
) -> xr.DataTree:
    with keeping_draws("Relabelling"):
        idata, reasons = relabel_new_draws(idata, model, mixture, check)
        for reason in reasons:
            _log.warning(reason)
    return idata
