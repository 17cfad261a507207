"""`tipping_point`: the nearest value of a hyperparameter at which a conclusion flips."""

from collections.abc import Mapping

import xarray as xr

from pymc_nefsens.analysis.elements import select_element
from pymc_nefsens.analysis.estimators.effects import Question
from pymc_nefsens.analysis.estimators.reweighting.figures import Figure
from pymc_nefsens.analysis.estimators.reweighting.reweighter import Reweighter
from pymc_nefsens.analysis.hyperparameters.selection import select_to_set
from pymc_nefsens.analysis.tipping import TippingPoint, find_tipping_point
from pymc_nefsens.api.prepare import prepare
from pymc_nefsens.core.adapters.fit import ModelLike, read_fit
from pymc_nefsens.core.adapters.priors import Priors
from pymc_nefsens.core.names import Functions


def tipping_point(
    idata: xr.DataTree,
    quantity: str,
    target: float,
    hyperparameter: str,
    *,
    model: ModelLike | None = None,
    priors: Priors | None = None,
    quantities: Functions | None = None,
    stat: str = "mean",
    prob: float | None = None,
    steps: Mapping[str, float] | None = None,
) -> TippingPoint:
    """Find the nearest value of a hyperparameter at which an estimate reaches a target.

    The search reweights the draws, on both sides of the present value, as far as the weights
    stay reliable.

    Parameters
    ----------
    idata : DataTree
        Draws of the model from any sampler.
    quantity : str
        One number, named as in `summary`: ``"mu[1]"``, or a key of `quantities`.
    target : float
        The value of the statistic at which the conclusion flips.
    hyperparameter : str
        Such as ``"mu.m"``.
    model : pymc.Model or bambi.Model, optional
        Defaults to the enclosing ``with pm.Model()``.
    priors : dict, optional
        In place of `model`, as for `sensitivity`.
    quantities, steps : dict, optional
        As for `sensitivity`. Use a condition to find where a probability reaches the target.
    stat : {"mean", "sd", "quantile"}, default "mean"
        The posterior statistic.
    prob : float, optional
        The quantile's probability, such as 0.025 for the lower end of the central 95% interval.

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
    >>> lower = {"stat": "quantile", "prob": 0.025}
    >>> round(nef.tipping_point(idata, "mu", 0, "mu.mu", model=model, **lower).value)
    -2
    """
    idata, model = read_fit(idata, model, priors)
    question = Question(stat, prob)
    perturbation = select_to_set(model, [hyperparameter])
    given_steps = perturbation.read_steps(steps)
    selected, label = select_element(prepare(idata, perturbation.model), quantity, quantities)
    reweighter, figure = Reweighter(selected, perturbation), Figure(question.stat, question.prob)
    return find_tipping_point(reweighter, label, target, given_steps, figure)
