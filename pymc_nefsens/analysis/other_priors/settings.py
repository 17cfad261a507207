"""Reading the argument `settings` of `nef.reweight`."""

import inspect
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import pymc as pm
from pytensor.graph import Variable

from pymc_nefsens.analysis.hyperparameters.selection import select_to_set
from pymc_nefsens.analysis.other_priors.prior import free_variable
from pymc_nefsens.analysis.perturbation import Setting
from pymc_nefsens.core.adapters.bambi import prior_variable
from pymc_nefsens.core.adapters.distributions import as_distribution
from pymc_nefsens.core.adapters.priors import Priors
from pymc_nefsens.core.compat.pymc.signatures import distribution_name, is_distribution
from pymc_nefsens.core.graph.variables import free_inputs
from pymc_nefsens.core.inputs import finite_numbers
from pymc_nefsens.core.names import unknown_name


def read_settings(model: pm.Model, settings: Any) -> tuple[list[Setting], list[str] | None]:
    """Return the settings, with each hyperparameter under its usual name, and any names."""
    if not isinstance(settings, Mapping) or not settings:
        raise ValueError(
            "settings must map hyperparameters or variables to lists of values, or names to such "
            f"mappings, but it is {settings!r}."
        )
    if not any(isinstance(value, Mapping) for value in settings.values()):
        return _zip(model, settings, "settings"), None
    read = []
    for name, setting in settings.items():
        if not (isinstance(name, str) and name and isinstance(setting, Mapping) and setting):
            raise ValueError(
                "With named settings, each key must be a name and each value a dict that sets "
                f"something, but {name!r} has {setting!r}."
            )
        first, *others = _zip(model, setting, f"settings[{name!r}]")
        if others:
            raise ValueError(f"settings[{name!r}] is one setting, and cannot hold lists of values.")
        read.append(first)
    return read, list(settings)


def _zip(model: pm.Model, lists: Mapping[Any, Any], where: str) -> list[Setting]:
    """Zip lists of values. A value that is not in a list belongs to every setting."""
    columns = {}
    for key, values in lists.items():
        name = key.name if isinstance(key, Variable) and key.name else key
        variable = prior_variable(model, name)
        columns[variable] = _read_values(model, variable, values, f"{where}[{name!r}]")
    lengths = {name: len(values) for name, values in columns.items() if isinstance(values, list)}
    count = max(lengths.values(), default=1)
    if not count or set(lengths.values()) - {count}:
        raise ValueError(f"{where} must hold lists of one length, but the lengths are {lengths}.")
    rows = zip(
        *(columns[n] if n in lengths else [columns[n]] * count for n in columns), strict=True
    )
    numeric = [name for name in columns if not _is_variable(model, name)]
    usual = dict(zip(numeric, select_to_set(model, numeric).names, strict=True))
    return [{usual.get(n, n): x for n, x in zip(columns, row, strict=True)} for row in rows]


def _is_variable(model: pm.Model, name: Any) -> bool:
    return name in model.named_vars and bool(free_inputs(model, [model[name]]))


def _read_values(model: pm.Model, name: Any, values: Any, where: str) -> Any:
    """Return a number or a distribution, or a list of either."""
    is_list = isinstance(values, list | tuple)
    items = [_read_distribution(model, value) for value in (values if is_list else [values])]
    if not (_is_variable(model, name) or any(isinstance(item, Variable) for item in items)):
        numbers = finite_numbers(values, where)
        if numbers.ndim > 1:
            raise ValueError(f"{where} must be a list of numbers, but has shape {numbers.shape}.")
        return numbers.tolist()
    free_variable(model, name)
    for item in items:
        if not (isinstance(item, Variable) and is_distribution(item)) or item.name:
            raise ValueError(
                f"{name!r} is a variable, so {where} must hold distributions made with .dist(), "
                f"such as pm.Normal.dist(0, 1), but it has {item!r}. To set a number, name a "
                "hyperparameter: nef.hyperparameters lists them."
            )
    return items if is_list else items[0]


def _read_distribution(model: pm.Model, value: Any) -> Any:
    """Convert another tool's `Prior`, or call a function of the model's variables."""
    if not inspect.isfunction(value):
        return as_distribution(value)
    try:
        return value(MappingProxyType(model.named_vars))
    except KeyError as error:
        raise unknown_name("variable", error.args[0], model.named_vars) from error


def require_stated(model: pm.Model, settings: list[Setting], priors: Priors) -> None:
    """Refuse a new prior for a variable that `priors=` has only as a parent of others."""
    for name in {name for setting in settings for name in setting} - set(priors):
        if _is_variable(model, name) and distribution_name(model[name].owner.op) == "Flat":
            raise ValueError(f"The present prior of {name!r} is not known. State it in priors=.")
