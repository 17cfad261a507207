"""Read a decision such as `P(d > 0) > 0.975` from text."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import xarray as xr

from pymc_nefsens.analysis.elements import select_element
from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.names import Functions

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_DECISION = re.compile(rf"\s*([PE])\s*\((.+)\)\s*([<>]=?)\s*({_NUMBER})\s*(%?)\s*")
#: A sign inside brackets belongs to a label, as in `age[>65]`.
_COMPARISON = re.compile(r"([<>]=?)(?![^\[\]]*\])")

type _Function = Callable[[xr.Dataset], xr.DataArray]


class Decision(NamedTuple):
    """A claim that a posterior mean, or a probability, lies above or below a `level`."""

    text: str
    #: The quantity whose mean is compared. For a probability, the event is that it is positive.
    function: _Function
    is_probability: bool
    is_above: bool
    level: float


def read_decision(text: str, draws: Draws, functions: Functions | None) -> Decision:
    """Parse `P(event) > level` or `E(quantity) > level`. Names are those of `summary`."""
    if not isinstance(text, str):
        raise TypeError(f"A decision is text such as 'P(d > 0) > 0.975', not {text!r}.")
    if not (match := _DECISION.fullmatch(text)):
        raise ValueError(
            f"The decision {text!r} has none of the forms 'P(d > 0) > 0.975', 'P(a > b) < 0.5', "
            "'P(name) > 0.9' for a condition in quantities=, or 'E(d) > 1' for a mean."
        )
    kind, inner, sign, number, percent = match.groups()
    inner, level = inner.strip(), float(number) / (100 if percent else 1)
    if kind == "P" and not 0 < level < 1:
        raise ValueError(f"The level in {text!r} must lie between 0 and 1.")
    read = _event if kind == "P" else _element
    return Decision(text.strip(), read(inner, draws, functions), kind == "P", ">" in sign, level)


def _element(label: str, draws: Draws, functions: Functions | None) -> _Function:
    single, _ = select_element(draws, label, functions)
    [name] = single.names

    def element(posterior: xr.Dataset) -> xr.DataArray:
        array = single.evaluate(name, posterior)
        return array.squeeze(array.dims[2:], drop=True).astype(float)

    return element


def _event(text: str, draws: Draws, functions: Functions | None) -> _Function:
    """Return a function that is positive where the event occurs, and tells by what margin."""
    parts = [part.strip() for part in _COMPARISON.split(text)]
    if text in (functions or ()) or len(parts) == 1:
        condition = _element(text, draws, functions)
        if not np.isin(condition(draws.posterior), (0, 1)).all():
            raise ValueError(f"{text!r} is not a condition. Compare it, as in 'P({text} > 0)'.")
        return condition

    def operand(part: str) -> Callable[[xr.Dataset], xr.DataArray | float]:
        is_number = re.fullmatch(_NUMBER, part)
        return (lambda _: float(part)) if is_number else _element(part, draws, functions)

    if all(re.fullmatch(_NUMBER, part) for part in parts[::2]):
        raise ValueError(f"The event {text!r} names no quantity.")
    operands, signs = list(map(operand, parts[::2])), parts[1::2]

    def margin(posterior: xr.Dataset) -> xr.DataArray:
        values = [operand(posterior) for operand in operands]
        least = xr.DataArray(np.inf)  # Over the links of a chain such as `-1 < d < 1`.
        for left, sign, right in zip(values, signs, values[1:], strict=False):
            difference = left - right if ">" in sign else right - left
            # The smallest positive number makes a tie count, and changes nothing else.
            tie = np.finfo(float).tiny if "=" in sign else 0
            least = xr.ufuncs.minimum(least, difference + tie)
        return least

    return margin
