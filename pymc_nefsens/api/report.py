"""`report`: the range of each hyperparameter over which the results hold."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nefsens.analysis.estimators.effects import Question
from pymc_nefsens.analysis.hyperparameters.selection import select_to_report
from pymc_nefsens.analysis.quantities import Quantities
from pymc_nefsens.analysis.quantity_checks import read_functions
from pymc_nefsens.analysis.report.assemble import make_report
from pymc_nefsens.analysis.report.decisions import read_decision
from pymc_nefsens.analysis.report.defaults import default_elements
from pymc_nefsens.analysis.report.watchlist import Watchlist
from pymc_nefsens.api.prepare import prepare
from pymc_nefsens.api.refits import Refitter
from pymc_nefsens.core.adapters.fit import ModelLike, read_fit
from pymc_nefsens.core.adapters.priors import Priors
from pymc_nefsens.core.names import Filter, Functions, VarNames, as_names


def report(
    idata: xr.DataTree,
    *,
    model: ModelLike | None = None,
    priors: Priors | None = None,
    var_names: VarNames = None,
    filter_vars: Filter = None,
    coords: Mapping[str, Any] | None = None,
    quantities: Functions | None = None,
    decision: str | Sequence[str] | None = None,
    hyperparameters: str | Sequence[str] | None = None,
    threshold: float = 0.2,
    steps: Mapping[str, float] | None = None,
    refit: bool = False,
    random_seed: int | np.random.Generator | None = None,
    sample_kwargs: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Find the range of each hyperparameter over which the results hold, and check the priors.

    The results hold while no posterior mean, and no end of a central 95% interval, moves by
    `threshold` posterior standard deviations. The draws are reweighted, and moved by moment
    matching where plain weights fail. Mixtures are relabelled first, unless that has been done.

    Parameters
    ----------
    idata : DataTree
        Draws of the model from any sampler.
    model : pymc.Model or bambi.Model, optional
        Defaults to the enclosing ``with pm.Model()``.
    priors : dict, optional
        In place of `model`, as for `sensitivity`.
    var_names, filter_vars, coords, quantities : optional
        What to watch, as for `sensitivity`. The default leaves out offsets, packed Cholesky
        factors, fitted values, constants and mirrored entries.
    decision : str or list of str, optional
        Such as ``"P(d > 0) > 0.975"``, ``"P(b[1] < b[0]) > 0.9"``, ``"E(d) > 1"`` for a mean, or
        ``"P(name) > 0.5"`` for a condition in `quantities`. The range is then that over which the
        answer stays as it is, and only what `var_names` names is watched besides.
    hyperparameters : str or list of str, optional
        By default, all that `sensitivity` varies, and the weight of each Potential.
    threshold : float, default 0.2
        The move that ends a range, in posterior standard deviations.
    steps : dict, optional
        How far from its value a hyperparameter counts as near. By default that follows from the
        overlap of the priors, which a number in a likelihood or a Potential does not have.
    refit : bool, default False
        Run `sample` on a copy of the model where reweighting stops too early.
    random_seed, sample_kwargs : optional
        For the refits, as in `reweight`.

    Returns
    -------
    DataFrame
        Indexed by ``hyperparameter``, the most consequential first. It prints with footnotes and
        closing sentences, which are also ``attrs["text"]``. `to_latex` and `to_markdown` keep them.

        ``value``
            The hyperparameter as it was typed.
        ``lower``, ``upper``
            The nearest values at which something has moved, if ``lower_moved`` or ``upper_moved``
            is true, and otherwise the furthest that were checked.
        ``quantity``, ``figure``
            What moves first: its ``"mean"``, ``"2.5%"`` or ``"97.5%"``, or a ``"decision"``.
        ``verdict``, ``reason``
            ``"sensitive"`` if something moves under a prior near the present one, ``"robust"`` if
            the range reaches past those on both sides, or else ``"undecided"`` or ``"unreliable"``.
        ``prior_share``, ``worth``, ``conflict``, ``remark``
            Of the prior that it belongs to: its share of the posterior's precision, its worth in
            observations, and the distance of the data from it in predictive standard deviations.
        ``lower_distance``, ``upper_distance``
            How far the prior at each end is from the present one. Up to 1 is near.
        ``method``
            The dearest method that the search used.

    See Also
    --------
    plot_report : The ranges as a picture.
    reweight : The estimates under particular other priors.

    Examples
    --------
    >>> import arviz as az, numpy as np, pymc as pm, pymc_nefsens as nef
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 0, 10)
    ...     y = pm.Normal("y", mu, 1, observed=[1, 2, 3])
    >>> draws = np.random.default_rng(0).normal(1.993, 0.576, (4, 5000))  # or pm.sample()
    >>> table = nef.report(az.from_dict({"posterior": {"mu": draws}}), model=model)
    >>> table.loc["mu.sigma", "verdict"], round(table.loc["mu.sigma", "lower"])
    ('robust', 3)
    """
    idata, model = read_fit(idata, model, priors)
    threshold = Question(threshold=threshold).threshold
    perturbation, left_out = select_to_report(model, hyperparameters)
    given_steps = perturbation.read_steps(steps)
    draws = prepare(idata, model, coords)
    functions, masks = read_functions(quantities, draws.posterior), {}
    texts = np.array([] if decision is None else decision, object).ravel()
    decisions = [read_decision(text, draws, functions) for text in texts]
    if decisions:
        var_names = [] if var_names is None else as_names(var_names)
        functions = {name: functions[name] for name in var_names if name in functions}
        functions |= {decision.text: decision.function for decision in decisions}
    elif var_names is None:
        masks, filter_vars = default_elements(draws), None
        var_names = [name for name, mask in masks.items() if mask.any()]
    selected = Quantities(draws, var_names, filter_vars, coords, functions)
    refitter = Refitter(selected, perturbation, random_seed, None, sample_kwargs)
    # The masks count all elements, and `coords` may have left only one of a mirrored pair.
    watchlist = Watchlist(
        selected, selected.columns(), {} if selected.coords else masks, decisions, threshold
    )
    skipped = [name for name in masks if name not in selected.names]
    sample_again = refitter.refit if refit and not refitter.reason else None
    return make_report(watchlist, perturbation, given_steps, left_out, skipped, sample_again)
