"""`reweight`: posterior means under other priors."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_nefsens.analysis.estimators.reweighting.reweighter import Reweighter
from pymc_nefsens.analysis.hyperparameters.perturbation import select_to_set
from pymc_nefsens.analysis.perturbation import Setting
from pymc_nefsens.analysis.quantities import Quantities
from pymc_nefsens.analysis.reweighting import estimate_settings
from pymc_nefsens.api.prepare import prepare
from pymc_nefsens.api.refits import Refitter
from pymc_nefsens.core.inputs import finite_numbers
from pymc_nefsens.core.names import Filter, Functions, VarNames
from pymc_nefsens.core.reading import read_model


def reweight(
    idata: xr.DataTree,
    settings: Mapping[str, Any],
    *,
    model: pm.Model | None = None,
    var_names: VarNames = None,
    filter_vars: Filter = None,
    coords: Mapping[str, Any] | None = None,
    quantities: Functions | None = None,
    refit: bool = False,
    random_seed: int | np.random.Generator | None = None,
    executor: Executor | None = None,
    sample_kwargs: Mapping[str, Any] | None = None,
) -> xr.DataTree:
    """Estimate posterior means under other priors, by Pareto-smoothed importance sampling.

    Where the weights are unreliable, the new posterior reaches beyond the draws, or the draws are
    not the model's, the estimates are NaN and a warning says why. Mixtures are relabelled first,
    unless that has been done.

    Parameters
    ----------
    idata : DataTree
        Draws of the model from any sampler.
    settings : dict
        For each hyperparameter to change, a list of values. The lists are zipped:
        ``{"a": [1, 2], "b": [3, 4]}`` gives two settings, (1, 3) and (2, 4). Bounds may be changed
        too.
    model : pymc.Model, optional
        Defaults to the enclosing ``with pm.Model()``. It is not changed.
    var_names, filter_vars, coords, quantities : optional
        What to estimate, as for `sensitivity`.
    refit : bool, default False
        Where reweighting fails, run `sample` on a copy of the model, and label its draws by the
        first fit's rule.
    random_seed : int or Generator, optional
        For the refits.
    executor : concurrent.futures.Executor, optional
        Runs the refits, with the same draws as a local run gives.
    sample_kwargs : dict, optional
        Passed to `sample` for each refit.

    Returns
    -------
    DataTree
        In ``estimate``, ``mcse`` and ``reason``, each quantity has its own dimensions and
        ``setting``; a reason says why an estimate is missing or unreliable. ``diagnostics`` has
        each setting's ``pareto_k``, the ``ess`` of its weights, whether it was ``refitted`` and a
        ``message``. ``settings`` has the hyperparameters' values.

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
    """
    model = read_model(model)
    if not isinstance(settings, Mapping) or not settings:
        raise ValueError(f"settings must map hyperparameters to lists of values, not {settings!r}.")
    perturbation = select_to_set(model, list(settings))
    priors = _read_settings(perturbation.names, settings)
    selected = Quantities(prepare(idata, model, coords), var_names, filter_vars, coords, quantities)
    refitter = Refitter(selected, perturbation, random_seed, executor, sample_kwargs)
    reweighter = Reweighter(selected, perturbation)
    return estimate_settings(reweighter, priors, refitter.refit if refit else None)


def _read_settings(names: Sequence[str], settings: Mapping[str, Any]) -> list[Setting]:
    """Zip the user's lists. `names` are the hyperparameters that its keys stand for."""
    columns = {
        name: np.atleast_1d(finite_numbers(values, f"settings[{key!r}]"))
        for name, (key, values) in zip(names, settings.items(), strict=True)
    }
    shapes = {name: values.shape for name, values in columns.items()}
    shape = shapes[names[0]]
    if len(set(shapes.values())) > 1 or len(shape) > 1 or not shape[0]:
        raise ValueError(f"settings must hold lists of one length, but the shapes are {shapes}.")
    return [{name: float(values[i]) for name, values in columns.items()} for i in range(shape[0])]
