"""Turning what users hold into clean arrays, or into a message that says what is wrong."""

from decimal import Decimal
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr


def require(holds: Any, values: Any, rule: str) -> None:
    """Raise a `ValueError` that states the rule and the first of the values to break it."""
    holds, values = np.broadcast_arrays(holds, values)
    if holds.all():
        return
    position = int(np.argmin(holds))
    value = values.flat[position]
    shown = f"{value:.15g}" if isinstance(value, Real) else repr(str(value))
    where = f" at position {position}" if values.ndim else ""
    raise ValueError(f"{rule}, but it is {shown}{where}.")


def whole_number(value: Any, name: str, least: int) -> int:
    """Check a size or a count."""
    is_whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not is_whole or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, but it is {value!r}.")
    return int(value)


def finite_numbers(values: Any, name: str) -> np.ndarray:
    """Return a new array of floats, refusing text, dates, and missing or infinite values."""
    array = np.asarray(values)
    if array.dtype.kind in "mMc":
        raise TypeError(
            f"{name} must hold real numbers, but its type is {array.dtype}. Convert it first; "
            "for durations, divide by a unit such as pd.Timedelta(hours=1)."
        )
    if array.dtype.kind not in "biuf":
        # As objects, the numbers in a list that also holds text stay numbers.
        array = np.asarray(values, dtype=object)
    require(~(pd.isna(array) | np.ma.getmask(values)), array, f"{name} must have no missing values")
    if array.dtype == object:
        is_number = [isinstance(value, Real | Decimal | np.bool_) for value in array.flat]
        require(np.reshape(is_number, array.shape), array, f"{name} must hold numbers, not text")
    array = array.astype(float)
    require(np.isfinite(array), array, f"{name} must be finite")
    return array


def positive_numbers(values: Any, name: str) -> np.ndarray:
    """Return an array of finite, positive floats."""
    array = finite_numbers(values, name)
    require(array > 0, array, f"{name} must be positive")
    return array


def read_columns(**given: Any) -> dict[str, np.ndarray]:
    """Read columns of one table as float vectors. The first sets the length; None is left out.

    A single number after the first column stands for every row. Columns are matched by position,
    so those that carry an index must carry the same one.
    """
    given = {name: values for name, values in given.items() if values is not None}
    columns = {name: _read_column(values, name) for name, values in given.items()}
    first = next(iter(columns))
    rows = columns[first].size
    if rows == 0:
        raise ValueError(f"{first} is empty; at least one observation is needed.")
    for name, column in columns.items():
        if column.ndim and column.size != rows:
            raise ValueError(f"{name} has {column.size} values, but {first} has {rows}.")
    require_one_index(given)
    return {
        name: np.resize(column, rows) if column.ndim == 0 else column
        for name, column in columns.items()
    }


def _read_column(values: Any, name: str) -> np.ndarray:
    column = finite_numbers(values, name)
    if column.ndim > 1 and column.size != len(column) and column.size:
        raise ValueError(
            f"{name} must be a single column, but its shape is {column.shape}. "
            "Select one of its columns."
        )
    return column.ravel() if column.ndim else column


def require_one_index(given: dict[str, Any]) -> None:
    """Refuse labelled columns whose rows would be matched differently by label and by position."""
    indexes = {}
    for name, values in given.items():
        if isinstance(values, pd.Series | pd.DataFrame):
            indexes[name] = values.index
        elif isinstance(values, xr.DataArray) and values.ndim and values.dims[0] in values.indexes:
            indexes[name] = values.indexes[values.dims[0]]
    for (first, expected), (name, index) in pairwise(indexes.items()):
        if index.equals(expected):
            continue
        for position, (label, other) in enumerate(zip(index, expected, strict=True)):
            if str(label) != str(other):
                raise ValueError(
                    f"The indexes of {first} and {name} disagree, first at position {position} "
                    f"({other!r} and {label!r}). Align them, or pass plain arrays to match by "
                    "position."
                )
