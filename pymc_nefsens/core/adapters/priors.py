"""`priors=`: a model without a likelihood, for draws that come from Stan, NumPyro or elsewhere."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import Variable

from pymc_nefsens.core.adapters.distributions import as_distribution, has_labeled_array, is_factory
from pymc_nefsens.core.adapters.reuse import reuse
from pymc_nefsens.core.compat.pymc.signatures import is_distribution
from pymc_nefsens.core.coordinates import SAMPLE_DIMS
from pymc_nefsens.core.graph.copying import GraphCopier
from pymc_nefsens.core.graph.density import PriorsOnly
from pymc_nefsens.core.graph.factors import read_factor
from pymc_nefsens.core.graph.patterns import is_noise
from pymc_nefsens.core.graph.traversal import upstream
from pymc_nefsens.core.graph.variables import broadcast_prior
from pymc_nefsens.core.names import unknown_name

#: By variable: a distribution such as `pm.Normal.dist(0, 1)`, a `Prior` of pymc-extras or Bambi, or
#: a function that takes the other variables by name and returns a distribution.
type Priors = Mapping[str, Any]

_EXAMPLE = 'lambda v: pm.Normal.dist(v["mu"], v["tau"])'


def model_of_priors(priors: Priors, posterior: xr.Dataset | None) -> pm.Model:
    """Return a model of these priors, with the posterior's shapes or else with their own."""
    if not isinstance(priors, Mapping) or not all(isinstance(name, str) for name in priors):
        raise TypeError(f"priors must map variables' names to distributions, not {priors!r}.")
    if not priors:
        raise ValueError("priors is empty. State the prior of at least one variable.")
    with PriorsOnly(model=None) as model:
        _Variables(model, priors, posterior).add_all()
    model = reuse(model)
    for rv in model.free_RVs:
        _require_known_parents(model, rv.name)
        if posterior is not None:
            _require_same_kind(rv, posterior)
    return model


class _Variables:
    """What a prior's function is given. It adds each variable to the model when first asked."""

    def __init__(self, model: pm.Model, priors: Priors, posterior: xr.Dataset | None) -> None:
        self._model, self._priors, self._posterior = model, priors, posterior
        self._copier = GraphCopier(model, {})
        self._waiting: list[str] = []
        if posterior is not None:
            for dim in (dim for dim in posterior.dims if dim not in SAMPLE_DIMS):
                model.add_coord(dim, posterior.get_index(dim))

    def add_all(self) -> None:
        # A factory adds variables of its own, which functions may ask for.
        for name, prior in self._priors.items():
            if is_factory(prior) and (prior.dims or as_distribution(prior) is prior):
                self._add_factory(name, prior)
        for name in self._priors:
            self[name]

    def __getitem__(self, name: str) -> Variable:
        if name in self._waiting:
            circle = " → ".join([*self._waiting[self._waiting.index(name) :], name])
            raise ValueError(f"These priors depend on one another in a circle: {circle}.")
        if name not in self._model.named_vars:
            self._waiting.append(name)
            self._add(name)
            self._waiting.pop()
        return self._model[name]

    def _add(self, name: str) -> None:
        draws = None if self._posterior is None else _draws_of(name, self._posterior)
        # The prior of a mere parent cancels from every ratio, as the likelihood does.
        prior = self._priors[name] if name in self._priors else pm.Flat.dist()
        if callable(prior) and not isinstance(prior, type):
            self._require_draws(name)
            try:
                prior = prior(self)
            except (AttributeError, NotImplementedError, TypeError) as error:
                error.add_note(f"The prior of {name!r} raised this. Write it like {_EXAMPLE}.")
                raise
        distribution = as_distribution(prior)
        if not (isinstance(distribution, pt.TensorVariable) and is_distribution(distribution)):
            raise TypeError(
                f"The prior of {name!r} must be a distribution such as pm.Normal.dist(0, 1), or a "
                f"function such as {_EXAMPLE}, but it is {prior!r}."
            )
        # The user's own object must not be named, and may serve for several variables.
        self._copier.random = set(self._model.basic_RVs)
        rv = self._copier.distribution(distribution, {})
        if draws is None:
            self._model.register_rv(rv, name)
        else:
            rv = broadcast_prior(self._model, name, rv, draws.shape[2:])
            self._model.register_rv(rv, name, dims=draws.dims[2:] or None)

    def _add_factory(self, name: str, factory: Any) -> None:
        dims = _draws_of(name, self._require_draws(name)).dims[2:]
        if set(factory.dims or ()) != set(dims):
            raise ValueError(
                f"The prior of {name!r} has the dims {factory.dims or ()}, but its draws have "
                f"{dims}."
            )
        if has_labeled_array(factory):
            raise TypeError(
                f"The prior of {name!r} holds a DataArray. Give it a plain array, in the order of "
                "the draws' labels, or pass the model."
            )
        before = set(self._model.named_vars)
        factory.create_variable(name)
        if repeated := (self._model.named_vars.keys() - before - {name}) & self._priors.keys():
            raise ValueError(f"The prior of {name!r} already states that of {min(repeated)!r}.")

    def _require_draws(self, name: str) -> xr.Dataset:
        if self._posterior is None:
            raise ValueError(
                f"The prior of {name!r} takes its shape from the draws, and there are none here. "
                "nef.sensitivity accepts it."
            )
        return self._posterior


def _draws_of(name: str, posterior: xr.Dataset) -> xr.Variable:
    drawn = [str(n) for n in posterior.data_vars if posterior.variables[n].dims[:2] == SAMPLE_DIMS]
    if name not in drawn:
        raise unknown_name("posterior variable", name, drawn)
    return posterior.variables[name]


def _require_known_parents(model: pm.Model, name: str) -> None:
    """Refuse a random argument that is none of the variables, and so has no draws."""
    free = set(model.free_RVs)
    if any(map(is_noise, upstream([read_factor(model, name).logp], free) - free)):
        raise ValueError(
            f"The prior of {name!r} has a random argument. Leave it out, since only the priors to "
            f"be varied are needed, or state it as a function such as {_EXAMPLE}."
        )


def _require_same_kind(rv: Variable, posterior: xr.Dataset) -> None:
    """Refuse a discrete prior for continuous draws, which would be rounded."""
    draws = _draws_of(rv.name, posterior)
    if not rv.dtype.startswith("float") and draws.dtype.kind == "f" and np.any(draws % 1 != 0):
        raise ValueError(f"The prior of {rv.name!r} is discrete, but its draws are not integers.")
