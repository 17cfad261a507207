"""`tipping_point`: the nearest value of a hyperparameter at which a conclusion flips."""

from collections.abc import Mapping

import pymc as pm
import xarray as xr

from pymc_nefsens.analysis.elements import select_element
from pymc_nefsens.analysis.estimators.reweighting.reweighter import Reweighter
from pymc_nefsens.analysis.hyperparameters.perturbation import select_to_set
from pymc_nefsens.analysis.tipping import TippingPoint, find_tipping_point
from pymc_nefsens.api.prepare import prepare
from pymc_nefsens.core.names import Functions
from pymc_nefsens.core.reading import read_model


def tipping_point(
    idata: xr.DataTree,
    quantity: str,
    target: float,
    hyperparameter: str,
    *,
    model: pm.Model | None = None,
    quantities: Functions | None = None,
    steps: Mapping[str, float] | None = None,
) -> TippingPoint:
    """Find the nearest value of a hyperparameter at which a posterior mean reaches a target.

    The search reweights the draws, on both sides of the present value, as far as the weights
    stay reliable.

    Parameters
    ----------
    idata : DataTree
        Draws of the model from any sampler.
    quantity : str
        One number, named as in `summary`: ``"mu[1]"``, or a key of `quantities`.
    target : float
        The posterior mean at which the conclusion flips.
    hyperparameter : str
        Such as ``"mu.m"``.
    model : pymc.Model, optional
        Defaults to the enclosing ``with pm.Model()``.
    quantities, steps : dict, optional
        As for `sensitivity`. Use a condition to find where a probability reaches the target.

    Returns
    -------
    TippingPoint
        Its ``value`` is NaN if the target is not reached within the range ``searched``.

    Examples
    --------
    >>> import arviz as az, numpy as np, pymc as pm, pymc_nefsens as nef
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 0, 1)
    ...     y = pm.Normal("y", mu, 1, observed=[1, 2, 3])
    >>> draws = np.random.default_rng(0).normal(1.5, 0.5, (4, 5000))  # or pm.sample()
    >>> idata = az.from_dict({"posterior": {"mu": draws}})
    >>> round(nef.tipping_point(idata, "mu", 1.25, "mu.mu", model=model).value, 1)
    -1.0
    """
    perturbation = select_to_set(read_model(model), [hyperparameter])
    given_steps = perturbation.read_steps(steps)
    selected, label = select_element(prepare(idata, perturbation.model), quantity, quantities)
    return find_tipping_point(Reweighter(selected, perturbation), label, target, given_steps)
