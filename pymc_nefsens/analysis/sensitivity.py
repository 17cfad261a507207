"""The derivatives of posterior estimates with respect to the parameters of a perturbation."""

import warnings
from collections.abc import Mapping

import numpy as np
import xarray as xr

from pymc_nefsens.analysis import verdicts
from pymc_nefsens.analysis.estimators.effects import EffectEstimator, Question
from pymc_nefsens.analysis.estimators.unvisited_derivatives import explore_beyond_draws
from pymc_nefsens.analysis.mismatch import MismatchWarning, mismatch
from pymc_nefsens.analysis.perturbation import Perturbation
from pymc_nefsens.analysis.quantities import Quantities
from pymc_nefsens.analysis.summary import FORMAT_VERSION
from pymc_nefsens.core.reasons import Reason, join_reasons


def estimate_sensitivity(
    quantities: Quantities,
    perturbation: Perturbation,
    question: Question,
    given_steps: Mapping[str, float],
    left_out: Mapping[str, Reason],
) -> xr.DataTree:
    """Return the result of `nef.sensitivity` for any perturbation.

    `given_steps` replace the perturbation's own, and `left_out` says what was not varied and why.
    """
    draws, names = quantities.draws, perturbation.names
    quantities.require_room(len(names), "hyperparameters")
    scores = perturbation.scores(draws)
    default_steps = perturbation.steps(draws, [name for name in names if name not in given_steps])
    step_of = {**given_steps, **default_steps}
    steps = np.array([step_of[name] for name in names])

    if mismatch_reason := mismatch(draws):
        message = f"Every row is unreliable, because {mismatch_reason}."
        warnings.warn(message, MismatchWarning, stacklevel=3)
    unvisited = None if mismatch_reason else explore_beyond_draws(draws)
    sampler_reason = verdicts.sampler_reason(draws)
    if unvisited and unvisited.shares.sum() > verdicts.LARGEST_UNVISITED_SHARE:
        sampler_reason = sampler_reason or verdicts.UNVISITED_MASS
    labeled = [perturbation.labeled_variable(name) or "" for name in names]
    label_reasons = np.array([draws.labeling.reasons.get(name, "") for name in labeled], object)
    parameter_reasons = join_reasons(mismatch_reason, sampler_reason, label_reasons)

    estimator = EffectEstimator(quantities, perturbation, question, steps, scores, unvisited)
    quantity_reasons = quantities.label_reasons()
    results = {
        name: estimator.estimate(
            name, table, join_reasons(quantity_reasons.get(name, ""), parameter_reasons)
        )
        for name, table in quantities.columns().items()
    }

    index, groups = {"hyperparameter": names}, {}
    for group, first in results[quantities.names[0]].items():
        arrays = {name: result[group] for name, result in results.items()}
        is_per_parameter = first.ndim > 1
        groups[group] = quantities.to_dataset(arrays, **(index if is_per_parameter else {}))
    values = list(perturbation.present.values())
    groups["hyperparameters"] = xr.Dataset(
        {"value": ("hyperparameter", values), "step": ("hyperparameter", steps)}, index
    )
    groups["left_out"] = xr.Dataset(
        {"reason": ("name", np.array(list(left_out.values()), str))},
        {"name": np.array(list(left_out), str)},
    )
    tree = xr.DataTree.from_dict(groups)
    tree.attrs = {
        "format_version": FORMAT_VERSION,
        "stat": question.stat,
        "threshold": float(question.threshold),
        "chains": draws.chains,
        "draws": draws.length,
        "divergences": draws.divergences()[0],
    }
    if draws.caveat:
        tree.attrs["caveat"] = draws.caveat
    if question.prob is not None:
        tree.attrs["prob"] = float(question.prob)
    return tree
