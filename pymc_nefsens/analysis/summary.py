"""The result of `nef.sensitivity` or of `nef.reweight` as a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nefsens.analysis.display import AnnotatedFrame, abridge, left_out_notes, round_to_error
from pymc_nefsens.analysis.other_priors.comparison import compare
from pymc_nefsens.core.names import (
    Filter,
    VarNames,
    as_index,
    as_names,
    labeled_elements,
    refers_to,
    selected_names,
    stored_name,
    unknown_name,
)

FORMAT_VERSION = 1

_SHOWN_GROUPS = ("estimate", "derivative", "mcse", "relative", "standardized", "verdict", "reason")
_GROUPS = (*_SHOWN_GROUPS, "estimate_mcse", "standardized_mcse")
#: A group that only the result of this function has.
_OWN_GROUP = {"sensitivity": "derivative", "reweight": "settings"}


def summary(
    sens: xr.DataTree,
    *,
    var_names: VarNames = None,
    filter_vars: Filter = None,
    coords: Mapping[str, Any] | None = None,
    hyperparameters: str | Sequence[str] | None = None,
    round_to: str | None = "auto",
) -> pd.DataFrame:
    """Tabulate sensitivities, or estimates under other priors, with the largest effects first.

    Parameters
    ----------
    sens : DataTree
        What `sensitivity` or `reweight` returned, also after it was saved and reopened.
    var_names, filter_vars, coords : optional
        Select quantities and their elements, as in ArviZ, and settings by ``coords["setting"]``.
    hyperparameters : str or list of str, optional
        Select hyperparameters. The name of an array selects all its entries.
    round_to : {"auto", "none"}, default "auto"
        ``"auto"`` keeps two digits of each Monte Carlo error, and as many decimals of its figure.
        ``"none"`` gives the raw numbers, and columns with their other errors.

    Returns
    -------
    DataFrame
        Indexed by ``quantity`` and ``hyperparameter``. ``value`` and ``step`` are the
        hyperparameter's, ``mcse`` is the derivative's error, ``relative`` is derivative ÷ estimate,
        and ``standardized`` is the change per step in posterior standard deviations. It prints
        its first rows, the ``reason`` column as footnotes, and what was left out.

        For `reweight`, it is indexed by ``quantity`` and ``setting``, of which the first is
        ``"(present)"``. It has the ``mean`` with its ``mcse``, the ``sd``, the ends ``lower`` and
        ``upper`` of the central 95% interval, and ``shift``: the move of the mean or of an end,
        whichever is largest beyond its error, in standard deviations of the present posterior.

    Examples
    --------
    >>> import arviz as az, numpy as np, pymc as pm, pymc_nefsens as nef
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 0, 1)
    ...     y = pm.Normal("y", mu, 1, observed=[1, 2, 3])
    >>> draws = np.random.default_rng(0).normal(1.5, 0.5, (4, 5000))  # or pm.sample()
    >>> sens = nef.sensitivity(az.from_dict({"posterior": {"mu": draws}}), model=model)
    >>> nef.summary(sens).loc[("mu", "mu.sigma"), "verdict"]
    'sensitive'
    """
    require_result(sens, "sensitivity", "reweight")
    if round_to not in ("auto", "none", None):
        raise ValueError(f"round_to must be 'auto' or 'none', but it is {round_to!r}.")
    if unknown := set(coords or ()) - set(sens["mcse"].dims):
        raise ValueError(f"coords names {sorted(unknown)}, which the result does not have.")
    selection = {d: as_index(c) for d, c in (coords or {}).items()}
    stored = None if var_names is None else list(map(stored_name, as_names(var_names)))
    if not (names := selected_names(sens["estimate"].data_vars, stored, filter_vars)):
        raise ValueError(f"var_names={var_names!r} selects none of {list(sens['estimate'])}.")
    if "settings" in sens.children:
        if hyperparameters is not None:
            raise ValueError("A result of reweight has settings. Use coords={'setting': ...}.")
        table = compare(sens, names, selection, is_rounded=round_to == "auto")
    else:
        if hyperparameters is not None:
            selection["hyperparameter"] = _match_hyperparameters(sens, hyperparameters)
        table = _sensitivities(sens, names, selection, is_rounded=round_to == "auto")
    if caveat := sens.attrs.get("caveat"):
        table.attrs["notes"].append(f"{caveat[0].upper()}{caveat[1:]}.")
    return table


def _sensitivities(
    sens: xr.DataTree, names: list[str], selection: Mapping[str, Any], is_rounded: bool
) -> AnnotatedFrame:
    columns, index = _long_form(sens, names, selection)
    order = np.argsort(-np.nan_to_num(np.abs(columns["standardized"]), nan=-1), kind="stable")
    if is_rounded:
        columns = _round_columns(columns)
    table = AnnotatedFrame({name: values[order] for name, values in columns.items()}, index[order])
    table.attrs["notes"] = _notes(sens, columns["verdict"])
    return table


def require_result(result: xr.DataTree, *functions: str) -> None:
    """Refuse anything but a result of one of these functions, in a format that can be read."""
    children = result.children if isinstance(result, xr.DataTree) else {}
    if not (sources := [name for name in functions if _OWN_GROUP[name] in children]):
        wanted = " or ".join(f"nef.{f}, with a group {_OWN_GROUP[f]!r}" for f in functions)
        raise TypeError(f"The first argument must be the result of {wanted}.")
    if result.attrs.get("format_version") != FORMAT_VERSION:
        raise ValueError(
            f"The result has format_version {result.attrs.get('format_version')}, but this version "
            f"of pymc-nefsens reads {FORMAT_VERSION}. Run nef.{sources[0]} again."
        )


def _long_form(
    sens: xr.DataTree, names: list[str], selection: Mapping[str, Any]
) -> tuple[dict[str, np.ndarray], pd.MultiIndex]:
    """Return the table's columns and index, with a row for each element and hyperparameter."""
    groups = {}
    for group in (*_GROUPS, "hyperparameters"):
        dataset = sens[group].to_dataset()
        groups[group] = dataset.sel({d: c for d, c in selection.items() if d in dataset.dims})
    elements = [label for name in names for label in labeled_elements(groups["estimate"][name])]
    varied = groups.pop("hyperparameters")
    count = varied.sizes["hyperparameter"]
    columns = {name: np.tile(varied[name].values, len(elements)) for name in ("value", "step")}
    for group, dataset in groups.items():
        values = np.concatenate([dataset.variables[name].values.ravel() for name in names])
        columns[group] = values if "hyperparameter" in dataset.dims else values.repeat(count)
    levels = [elements, varied["hyperparameter"].values]
    return columns, pd.MultiIndex.from_product(levels, names=["quantity", "hyperparameter"])


def _match_hyperparameters(sens: xr.DataTree, names: str | Sequence[str]) -> list[str]:
    known = sens["hyperparameters"].to_dataset()["hyperparameter"].values.tolist()
    selected = []
    for name in as_names(names):
        matches = [entry for entry in known if refers_to(entry, name)]
        if not matches:
            raise unknown_name("hyperparameter", name, known)
        selected += matches
    return list(dict.fromkeys(selected))


def _round_columns(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    with np.errstate(all="ignore"):
        errors = {
            "step": columns["step"] / 10,
            "estimate": columns["estimate_mcse"],
            "derivative": columns["mcse"],
            "mcse": columns["mcse"],
            "relative": columns["mcse"] / np.abs(columns["estimate"]),
            "standardized": columns["standardized_mcse"],
        }
    rounded = {name: round_to_error(columns[name], error) for name, error in errors.items()}
    return {name: rounded.get(name, columns[name]) for name in ("value", "step", *_SHOWN_GROUPS)}


def _notes(sens: xr.DataTree, verdicts: np.ndarray) -> list[str]:
    attrs, stat, counts = sens.attrs, describe_statistic(sens), count_verdicts(pd.Series(verdicts))
    notes = left_out_notes(_left_out(sens))
    if attrs["divergences"]:
        notes.append(f"Divergent transitions: {attrs['divergences']:,}.")
    closing = f"Posterior {stat}, against {attrs['threshold']:g} sd per step. In all: {counts}."
    return [*notes, f"{closing} {not_varied_note(sens)}".rstrip()]


def describe_statistic(sens: xr.DataTree) -> str:
    """Return words such as "mean" or "0.9 quantile"."""
    return f"{sens.attrs['prob']:g} quantile" if "prob" in sens.attrs else sens.attrs["stat"]


def count_verdicts(verdicts: pd.Series) -> str:
    """Return words such as "3 sensitive, 1 undecided"."""
    return ", ".join(f"{n:,} {verdict}" for verdict, n in verdicts.value_counts().items())


def _left_out(sens: xr.DataTree) -> dict[str, str]:
    """Return the reason for each number in the priors that was not varied."""
    group = sens["left_out"].to_dataset()
    return dict(zip(group["name"].values.tolist(), group["reason"].values.tolist(), strict=True))


def not_varied_note(sens: xr.DataTree) -> str:
    """Name what was not varied, so that the verdicts are not read as covering every prior."""
    names = list(_left_out(sens))
    return f"Not varied, so without a verdict: {abridge(names, 4)}." if names else ""
