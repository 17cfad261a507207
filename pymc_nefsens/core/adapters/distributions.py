"""The `Prior` classes of Bambi and pymc-extras, as PyMC distributions."""

import sys
from typing import Any

import xarray as xr

from pymc_nefsens.core.compat.bambi import distribution_of, is_bambi_prior


def as_distribution(value: Any) -> Any:
    """Return the unnamed distribution of a `Prior` with constant arguments, or else the value."""
    if is_bambi_prior(value):
        distribution, arguments = distribution_of(value), value.args
        is_plain = hasattr(distribution, "dist") and "transform" not in arguments
    elif _is_extras_prior(value):
        distribution, arguments = value.pymc_distribution, value.parameters
        is_plain = value.transform is None and not has_labeled_array(value)
    else:
        return value
    if not is_plain or any(is_bambi_prior(a) or is_factory(a) for a in arguments.values()):
        return value
    return distribution.dist(**{name: a for name, a in arguments.items() if name != "initval"})


def is_factory(value: Any) -> bool:
    """Tell whether a value adds its own variables to a model, as pymc-extras' classes do."""
    return callable(getattr(value, "create_variable", None))


def has_labeled_array(value: Any) -> bool:
    """Tell whether a factory holds a `DataArray`, whose labels a plain tensor would lose."""
    if not is_factory(value):
        return isinstance(value, xr.DataArray) and value.ndim > 0
    parts = value.parameters if _is_extras_prior(value) else getattr(value, "__dict__", {})
    return any(map(has_labeled_array, parts.values()))


def _is_extras_prior(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("pymc_extras.prior"), "Prior", ()))
