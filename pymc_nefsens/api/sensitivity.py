"""`sensitivity`: the derivatives of posterior estimates with respect to hyperparameters."""

from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr

from pymc_nefsens.analysis.estimators.effects import Question
from pymc_nefsens.analysis.hyperparameters.selection import select_to_differentiate
from pymc_nefsens.analysis.quantities import Quantities
from pymc_nefsens.analysis.sensitivity import estimate_sensitivity
from pymc_nefsens.api.prepare import prepare
from pymc_nefsens.core.adapters.fit import ModelLike, read_fit
from pymc_nefsens.core.adapters.priors import Priors
from pymc_nefsens.core.names import Filter, Functions, VarNames


def sensitivity(
    idata: xr.DataTree,
    *,
    model: ModelLike | None = None,
    priors: Priors | None = None,
    var_names: VarNames = None,
    filter_vars: Filter = None,
    coords: Mapping[str, Any] | None = None,
    quantities: Functions | None = None,
    hyperparameters: str | Sequence[str] | None = None,
    elementwise: bool = False,
    stat: str = "mean",
    prob: float | None = None,
    steps: Mapping[str, float] | None = None,
    threshold: float = 0.2,
) -> xr.DataTree:
    """Estimate how fast posterior estimates change with each hyperparameter, without refitting.

    Mixtures are relabelled first, unless that has been done. If the draws do not come from the
    model's posterior, a warning says how they differ, and every verdict is "unreliable".

    Parameters
    ----------
    idata : DataTree
        Draws of the model from any sampler. A Dask-backed posterior is read chunk by chunk.
    model : pymc.Model or bambi.Model, optional
        Defaults to the enclosing ``with pm.Model()``.
    priors : dict, optional
        In place of `model`, for draws from Stan or NumPyro: the priors to vary, by variable, as in
        ``{"mu": pm.Normal.dist(0, 1)}``. The draws cannot be tested against them.
    var_names, filter_vars, coords : optional
        Select variables and their elements, as in ArviZ. ``var_names=[]`` selects none.
    quantities : dict, optional
        More quantities, by name: functions from the posterior ``Dataset`` to a ``DataArray`` with
        a value for each draw. The mean of a condition is its probability, which is standardised
        on the probit scale.
    hyperparameters : str or list of str, optional
        Names such as ``"mu.sigma"``, or that of any ``pm.Data``. By default, all that
        `hyperparameters` lists as included.
    elementwise : bool, default False
        Split each hyperparameter by the elements of its variable. The parts sum to the total.
    stat : {"mean", "sd", "quantile"}, default "mean"
        The posterior statistic to differentiate.
    prob : float, optional
        The probability below the quantile.
    steps : dict, optional
        What counts as one step of a hyperparameter, in its own units. The default comes from the
        prior's Fisher information: for a normal prior's mean, it is the prior sd.
    threshold : float, default 0.2
        How many posterior standard deviations per step count as sensitive.

    Returns
    -------
    DataTree
        In the groups ``estimate``, ``estimate_mcse`` and ``spread``, each quantity has its own
        dimensions. In ``derivative``, ``mcse``, ``relative``, ``standardized``,
        ``standardized_mcse``, ``verdict`` and ``reason`` it has ``hyperparameter`` too.
        ``hyperparameters`` holds each one's ``value`` and ``step``, and ``left_out`` the
        ``reason`` for each ``name`` that was not varied.

    See Also
    --------
    summary : The result as a table.
    reweight : Estimates under priors that lie further away.

    Examples
    --------
    >>> import arviz as az, numpy as np, pymc as pm, pymc_nefsens as nef
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 0, 1)
    ...     y = pm.Normal("y", mu, 1, observed=[1, 2, 3])
    >>> draws = np.random.default_rng(0).normal(1.5, 0.5, (4, 5000))  # or pm.sample()
    >>> sens = nef.sensitivity(az.from_dict({"posterior": {"mu": draws}}), model=model)
    >>> round(sens["derivative"]["mu"].sel(hyperparameter="mu.mu").item(), 2)
    0.25
    """
    idata, model = read_fit(idata, model, priors)
    question = Question(stat, prob, threshold)
    perturbation, left_out = select_to_differentiate(model, hyperparameters, elementwise)
    given_steps = perturbation.read_steps(steps)
    selected = Quantities(prepare(idata, model, coords), var_names, filter_vars, coords, quantities)
    return estimate_sensitivity(selected, perturbation, question, given_steps, left_out)
