"""Compare the data that were stored with the draws against the model's."""

import numpy as np
import pymc as pm
import xarray as xr
from pymc.backends.arviz import find_constants, find_observations


def require_same_data(idata: xr.DataTree, model: pm.Model) -> None:
    """Refuse draws whose observed or constant data differ from the model's."""
    _require_same_group(idata, "observed_data", find_observations(model))
    _require_same_group(idata, "constant_data", find_constants(model))


def _require_same_group(idata: xr.DataTree, group: str, current: dict[str, np.ndarray]) -> None:
    if group not in idata.children:
        return
    for name, stored in idata[group].data_vars.items():
        if name not in current or stored.dtype.kind not in "biuf":
            continue
        then, now = stored.values.ravel(), np.ravel(current[name])
        if then.size != now.size:
            detail = f"{now.size} values in the model and {then.size} in idata.{group}"
        elif (differs := ~np.isclose(then, now, rtol=1e-6, atol=0, equal_nan=True)).any():
            i = differs.argmax()
            detail = f"{now[i]} at position {i} in the model and {then[i]} in idata.{group}"
        else:
            continue
        raise ValueError(
            f"The draws do not belong to the model: {name!r} has {detail}. If pm.set_data changed "
            "it since sampling, set it back."
        )
