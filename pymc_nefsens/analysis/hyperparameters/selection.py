"""Choose the entries of a perturbation: the defaults, or those that the user names."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pymc as pm

from pymc_nefsens.analysis.hyperparameters.naming import Catalog, Entry
from pymc_nefsens.analysis.hyperparameters.perturbation import HyperparameterPerturbation
from pymc_nefsens.core.names import as_names
from pymc_nefsens.core.reasons import Reason


def select_to_differentiate(
    model: pm.Model, names: str | Sequence[str] | None, elementwise: bool
) -> tuple[HyperparameterPerturbation, dict[str, Reason]]:
    """Return the perturbation of the named entries, or of the defaults with what they leave out."""
    if names is None:
        catalog = Catalog(model)
        return _from_defaults(catalog, *catalog.defaults(elementwise))
    catalog, entries = _named_entries(model, names, elementwise)
    for entry in entries:
        if entry.no_derivative:
            raise ValueError(f"{entry.name!r} has no derivative. {entry.no_derivative}")
    return HyperparameterPerturbation(catalog, entries), {}


def select_to_report(
    model: pm.Model, names: str | Sequence[str] | None
) -> tuple[HyperparameterPerturbation, dict[str, Reason]]:
    """As `select_to_differentiate`, but for entries that need only be set, one at a time."""
    if names is None:
        catalog = Catalog(model)
        return _from_defaults(catalog, *catalog.defaults_to_set())
    catalog, entries = _named_entries(model, names, elementwise=False)
    return HyperparameterPerturbation(catalog, [_settable(e, e.name) for e in entries]), {}


def _from_defaults(
    catalog: Catalog, entries: Sequence[Entry], left_out: dict[str, Reason]
) -> tuple[HyperparameterPerturbation, dict[str, Reason]]:
    if not entries:
        reasons = "".join(f"\n- {name}: {reason}" for name, reason in left_out.items())
        raise ValueError(
            "The model has nothing to vary: no prior is given a number that can be "
            f"differentiated, and there is no such pm.Data.{reasons}"
        )
    return HyperparameterPerturbation(catalog, entries), left_out


def _named_entries(
    model: pm.Model, names: str | Sequence[str], elementwise: bool
) -> tuple[Catalog, list[Entry]]:
    if not (names := as_names(names)):
        raise ValueError("hyperparameters is empty. Leave it out to vary them all.")
    catalog = Catalog(model, names)
    return catalog, [entry for name in names for entry in catalog.lookup(name, elementwise)]


def select_to_set(model: pm.Model, names: Sequence[str]) -> HyperparameterPerturbation:
    """Return the perturbation of the named entries, in that order, if each can be set."""
    catalog = Catalog(model, names)
    entries = [_settable_entry(catalog, name) for name in names]
    for one, other in combinations(entries, 2):
        is_same_array = one.hyperparameter is other.hyperparameter
        if is_same_array and np.intersect1d(one.positions, other.positions).size:
            raise ValueError(f"settings sets the same number as {one.name!r} and {other.name!r}.")
    return HyperparameterPerturbation(catalog, entries)


def _settable_entry(catalog: Catalog, name: str) -> Entry:
    entry, *others = catalog.lookup(name)
    if others:
        raise ValueError(
            f"{name!r} has unequal entries. Name the one to set, such as {entry.name!r}."
        )
    return _settable(entry, name)


def _settable(entry: Entry, name: str) -> Entry:
    hyperparameter = entry.hyperparameter
    if entry.element is not None:
        raise ValueError(f"{name!r} cannot be set apart from the rest of {hyperparameter.name!r}.")
    if not hyperparameter.is_settable:
        raise ValueError(f"{name!r} cannot be set. {hyperparameter.no_derivative}")
    return entry
