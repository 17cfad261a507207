"""Sampling a model again under other priors, where its draws cannot be reweighted."""

import zlib
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_nefsens.analysis.perturbation import Perturbation, Setting, describe
from pymc_nefsens.analysis.quantities import Quantities
from pymc_nefsens.api.prepare import prepare
from pymc_nefsens.core.coordinates import SAMPLE_DIMS
from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.executors import call_each, require_executor
from pymc_nefsens.core.reasons import Reason

_NO_LIKELIHOOD = "nothing can be refitted from the priors alone"
_NO_DATA = "a refit of a model with no data would only give its prior"
_NOT_EXCHANGEABLE = "no refit can tie a prior to a label that is assigned afterwards"


class Refitter:
    """Samples the models that a perturbation's settings give, and selects the same quantities.

    The options are those of `nef.reweight`. A setting's draws depend only on the seed and on that
    setting, not on which others are refitted, or in what order.
    """

    def __init__(
        self,
        quantities: Quantities,
        perturbation: Perturbation,
        random_seed: int | np.random.Generator | None = None,
        executor: Executor | None = None,
        sample_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(sample_kwargs, Mapping | None):
            raise TypeError(f"sample_kwargs must be a dict, but it is {sample_kwargs!r}.")
        options = dict(sample_kwargs or {})
        if repeated := sorted({"model", "random_seed", "executor"}.intersection(options)):
            raise ValueError(f"Pass {repeated} to the function itself, not in sample_kwargs.")
        require_executor(executor)
        self.quantities, self.perturbation, self.executor = quantities, perturbation, executor
        # The number of chains is fixed, since by default it follows the number of cores.
        self._options = {"chains": 4, "progressbar": False, **options, "relabel": False}
        self._root_seed = int(np.random.default_rng(deepcopy(random_seed)).integers(2**62))

    @property
    def reason(self) -> Reason:
        """Why no setting can be refitted."""
        model = self.perturbation.model
        if self.quantities.draws.caveat:
            return _NO_LIKELIHOOD
        return "" if model.observed_RVs or model.potentials else _NO_DATA

    def refit(self, settings: Sequence[Setting]) -> Generator[Quantities | Reason]:
        """Yield each setting's quantities on new draws, or else the reason why there are none."""
        if self.reason:
            yield from [self.reason] * len(settings)
            return
        models = [self.perturbation.changed_model(setting) for setting in settings]
        samples = self._sample_each(models, list(map(self._seed, settings)))
        with closing(samples):  # After an error, this cancels the refits that are still waiting.
            for setting, model, idata in zip(settings, models, samples, strict=True):
                yield self._select(setting, model, idata)

    def _seed(self, setting: Setting) -> int:
        key = zlib.crc32(describe(dict(sorted(setting.items()))).encode())
        return int(np.random.default_rng([self._root_seed, key]).integers(2**30))

    def _sample_each(
        self, models: Sequence[pm.Model], seeds: Sequence[int]
    ) -> Generator[xr.DataTree]:
        """Yield each model's draws. The compiled sampler gives the executor its chains itself."""
        from pymc_nefsens.mixtures.conjugate import read_conjugate_mixture
        from pymc_nefsens.sampling.sample import sample

        executor, options = self.executor, self._options
        jobs = list(zip(models, seeds, strict=True))
        if executor is None or any(map(read_conjugate_mixture, models)):
            for model, seed in jobs:
                yield sample(model=model, random_seed=seed, executor=executor, **options)
            return
        options = {"cores": 1} | options  # A worker may not start processes.
        tasks = [partial(sample, model=model, random_seed=seed, **options) for model, seed in jobs]
        yield from call_each(executor, tasks)

    def _select(self, setting: Setting, model: pm.Model, idata: xr.DataTree) -> Quantities | Reason:
        """Label new draws by the rule of the original ones, and read them as those were.

        If the labelling changes their new prior density, that prior names a label.
        """
        quantities, original = self.quantities, self.quantities.draws
        relabeled = original.labeling.apply(idata, model)

        def new_log_prior(tree: xr.DataTree) -> np.ndarray | int:
            values = Draws.unchecked(tree, model).load(original.free)
            return sum(self.perturbation.log_factors(values, setting).values())

        if not np.allclose(new_log_prior(idata), new_log_prior(relabeled), equal_nan=True):
            return _NOT_EXCHANGEABLE
        draws = prepare(relabeled, model)
        draws = replace(draws, posterior=_match_layout(draws.posterior, original.posterior))
        selection = quantities.coords, quantities.functions, quantities.positions
        return Quantities(draws, quantities.variables, None, *selection)


def _match_layout(posterior: xr.Dataset, original: xr.Dataset) -> xr.Dataset:
    """Give the draws the dimensions that the user's functions expect, and NaN for any not drawn."""
    size = tuple(posterior.sizes[dim] for dim in SAMPLE_DIMS)
    variables = {}
    for name, old in original.data_vars.items():
        if old.dims[:2] != SAMPLE_DIMS:
            variables[name] = old.variable
        elif name in posterior:
            variables[name] = xr.Variable(old.dims, posterior[name].values)
        else:
            variables[name] = xr.Variable(old.dims, np.broadcast_to(np.nan, size + old.shape[2:]))
    coords = original.drop_dims(SAMPLE_DIMS).coords
    return xr.Dataset(variables, coords).assign_coords({d: posterior[d] for d in SAMPLE_DIMS})
