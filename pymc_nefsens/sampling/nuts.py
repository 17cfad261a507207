"""Handing a model to `pm.sample`, so that its draws serve as well as the compiled sampler's."""

from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.stats.convergence import run_convergence_checks

from pymc_nefsens.executors import call_each
from pymc_nefsens.graph.evaluation import free_shapes
from pymc_nefsens.limits import require_storable

_EXTREME = 20  # Beyond this logit, a probability has lost half the digits of its complement.


def sample_with_pymc(
    model: pm.Model, draws: int, chains: int, executor: Executor | None, **options: Any
) -> xr.DataTree:
    """Sample without convergence checks, which make sense only after relabelling."""
    require_storable(
        chains, draws, sum(int(np.prod(shape)) for shape in free_shapes(model).values())
    )
    asked = options.pop("idata_kwargs", None) or {}
    options |= {
        "draws": draws,
        "chains": chains,
        "compute_convergence_checks": False,
        "idata_kwargs": {"include_transformed": True} | asked,
    }
    if executor is None:
        idata = pm.sample(model=model, **options)
    else:
        # One task, since PyMC seeds chains by their place in a run. A worker may not fork.
        options |= {"cores": 1, "progressbar": False}
        [idata] = call_each(executor, [partial(pm.sample, model=model, **options)])
    return idata if asked.get("include_transformed") else _set_transformed_aside(idata, model)


def nuts_problems(idata: xr.DataTree, model: pm.Model) -> list[str]:
    """Run PyMC's checks, which it skips itself when nutpie samples."""
    return [warning.message for warning in run_convergence_checks(idata, model)]


def _set_transformed_aside(idata: xr.DataTree, model: pm.Model) -> xr.DataTree:
    """Keep transformed values only for variables with draws that may have rounded onto an edge."""
    groups = idata.to_dict()
    groups.pop("/warmup_unconstrained_posterior", None)
    stored = groups.pop("/unconstrained_posterior", groups["/posterior"])
    names = [value.name for value in model.value_vars if value.name not in model.named_vars]
    for group in {"/posterior", "/warmup_posterior"} & groups.keys():
        groups[group] = groups[group].drop_vars(names, errors="ignore")
    extreme = [name for name in names if name in stored and (abs(stored[name]) > _EXTREME).any()]
    if extreme:
        groups["/unconstrained_posterior"] = stored[extreme]
    return xr.DataTree.from_dict(groups)
