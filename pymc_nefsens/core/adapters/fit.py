"""The arguments `model` and `priors` of the public functions."""

from typing import TYPE_CHECKING

import pymc as pm
import xarray as xr

from pymc_nefsens.core.adapters.bambi import translate_fit, translate_model
from pymc_nefsens.core.adapters.priors import Priors, model_of_priors
from pymc_nefsens.core.compat.bambi import is_bambi_model
from pymc_nefsens.core.reading import posterior_group

if TYPE_CHECKING:
    import bambi

type ModelLike = pm.Model | bambi.Model


def read_fit(
    idata: xr.DataTree, model: ModelLike | None, priors: Priors | None = None
) -> tuple[xr.DataTree, pm.Model]:
    """Return a PyMC model, and the draws in its terms. `Draws.read` checks that they fit."""
    if priors is not None:
        _refuse_both(model)
        return idata, model_of_priors(priors, posterior_group(idata))
    if is_bambi_model(model):
        return translate_fit(idata, model)
    return idata, read_model(model)


def read_model(model: ModelLike | None, priors: Priors | None = None) -> pm.Model:
    """Return a PyMC model, by default the enclosing one, for a function that takes no draws."""
    if priors is not None:
        _refuse_both(model)
        return model_of_priors(priors, None)
    if is_bambi_model(model):
        return translate_model(model)
    model = pm.modelcontext(model)
    if not isinstance(model, pm.Model):
        kind = f"{type(model).__module__}.{type(model).__name__}"
        has_one = isinstance(getattr(model, "model", None), pm.Model)  # As in pymc-marketing.
        advice = " Pass its attribute `model`." if has_one else ""
        raise TypeError(f"model must be a pymc.Model or a bambi.Model, not {kind}.{advice}")
    return model


def _refuse_both(model: ModelLike | None) -> None:
    if model is not None:
        raise ValueError(
            "Pass either model= or priors=, which states the priors that the draws came from where "
            "there is no model. To try other priors, give them to nef.reweight as settings."
        )
