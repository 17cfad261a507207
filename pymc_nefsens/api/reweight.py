"""`reweight`: posterior estimates under other priors."""

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np
import xarray as xr

from pymc_nefsens.analysis.estimators.reweighting.reweighter import Reweighter
from pymc_nefsens.analysis.other_priors.perturbation import OtherPriors
from pymc_nefsens.analysis.other_priors.settings import read_settings, require_stated
from pymc_nefsens.analysis.quantities import Quantities
from pymc_nefsens.analysis.reweighting import estimate_settings
from pymc_nefsens.api.prepare import prepare
from pymc_nefsens.api.refits import Refitter
from pymc_nefsens.core.adapters.fit import ModelLike, read_fit
from pymc_nefsens.core.adapters.priors import Priors
from pymc_nefsens.core.graph.dims import plain_model
from pymc_nefsens.core.names import Filter, Functions, VarNames


def reweight(
    idata: xr.DataTree,
    settings: Mapping[str, Any],
    *,
    model: ModelLike | None = None,
    priors: Priors | None = None,
    var_names: VarNames = None,
    filter_vars: Filter = None,
    coords: Mapping[str, Any] | None = None,
    quantities: Functions | None = None,
    moment_match: bool = False,
    refit: bool = False,
    random_seed: int | np.random.Generator | None = None,
    executor: Executor | None = None,
    sample_kwargs: Mapping[str, Any] | None = None,
) -> xr.DataTree:
    """Estimate means, sds and intervals under other priors, by Pareto-smoothed reweighting.

    Where the weights are unreliable, the new posterior reaches beyond the draws, or the draws are
    not the model's, the estimates are NaN and a warning says why. Mixtures are relabelled first,
    unless that has been done.

    Parameters
    ----------
    idata : DataTree
        Draws of the model from any sampler.
    settings : dict
        For each hyperparameter to change, a list of numbers, and for each variable a list of
        distributions such as ``pm.Laplace.dist(0, 1)``. The lists are zipped:
        ``{"a": [1, 2], "b": [3, 4]}`` gives two settings, (1, 3) and (2, 4). A value that is not in
        a list belongs to every setting. Or else, named settings:
        ``{"sceptical": {"d.sigma": 0.2}, "heavy": {"d": pm.Cauchy.dist(0, 1)}}``.

        The variable may be a one-to-one Deterministic of a free one, as an sd is of a precision.
        Its distribution may depend on other variables, directly or as
        ``lambda v: pm.Laplace.dist(v["mu"], v["tau"])``.
    model : pymc.Model or bambi.Model, optional
        Defaults to the enclosing ``with pm.Model()``.
    priors : dict, optional
        In place of `model`, as for `sensitivity`.
    var_names, filter_vars, coords, quantities : optional
        What to estimate, as for `sensitivity`.
    moment_match : bool, default False
        Where plain weights fail, move the draws towards the new posterior first. This evaluates
        the likelihood, but costs far less than a refit.
    refit : bool, default False
        Where reweighting still fails, run `sample` on a copy of the model, and label its draws by
        the first fit's rule.
    random_seed : int or Generator, optional
        For the refits.
    executor : concurrent.futures.Executor, optional
        Runs the refits, with the same draws as a local run gives.
    sample_kwargs : dict, optional
        Passed to `sample` for each refit.

    Returns
    -------
    DataTree
        Each quantity has its own dimensions and ``setting`` in ``estimate`` (the mean), ``sd``,
        ``lower`` and ``upper`` (the central 95% interval), and in their errors ``mcse``,
        ``sd_mcse``, ``lower_mcse`` and ``upper_mcse``. ``reason`` says why they are missing or
        unreliable, and ``spread_reason`` why only the sd or an end is missing. ``present`` holds
        the same groups under the present prior. ``diagnostics`` has each setting's ``pareto_k``,
        the ``ess`` of its weights, its ``log_evidence_ratio`` to the present prior, whether it was
        ``moment_matched`` or ``refitted``, and a ``message``. ``settings`` has what was set.
        `summary` prints the result, and `plot_forest` draws it.

    Notes
    -----
    ``pareto_k`` is ArviZ's, except in three cases in which its fit to the largest weights fails:

    - It is 0 if those take only a few distinct values, as under a discrete prior or a moved bound.
    - It is infinite if there are no weights, or if all but the very largest underflow to 0.
    - The fit ignores scale, so it can find a heavy tail among nearly equal weights. If it gives
      more than 0.7, but the ``n`` largest span only a factor ``n**a`` with ``a`` below 0.1, then
      ``a`` is reported.

    The weights are not smoothed in these cases.

    Examples
    --------
    >>> import arviz as az, numpy as np, pymc as pm, pymc_nefsens as nef
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 0, 1)
    ...     y = pm.Normal("y", mu, 1, observed=[1, 2, 3])
    >>> draws = np.random.default_rng(0).normal(1.5, 0.5, (4, 5000))  # or pm.sample()
    >>> idata = az.from_dict({"posterior": {"mu": draws}})
    >>> nef.reweight(idata, {"mu.mu": [-0.4, 0.8]}, model=model)["estimate"]["mu"].values.round(1)
    array([1.4, 1.7])
    >>> others = {"sceptical": {"mu.sigma": 0.7}, "heavy": {"mu": pm.Laplace.dist(0, 1)}}
    >>> nef.reweight(idata, others, model=model)["lower"]["mu"].values.round(1)
    array([0.3, 0.5])
    """
    idata, model = read_fit(idata, model, priors)
    changes, names = read_settings(plain_model(model), settings)
    if priors is not None:
        require_stated(model, changes, priors)
    selected = Quantities(prepare(idata, model, coords), var_names, filter_vars, coords, quantities)
    perturbation = OtherPriors(selected.draws, changes)
    refitter = Refitter(selected, perturbation, random_seed, executor, sample_kwargs)
    reweighter = Reweighter(selected, perturbation, moment_match)
    return estimate_settings(reweighter, changes, refitter.refit if refit else None, names)
