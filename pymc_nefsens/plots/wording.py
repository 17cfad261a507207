"""Labels that are wrapped to fit, and escaped so that no backend reads mathematics or HTML."""

import html
import re
import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from arviz_base.labels import BaseLabeller

from pymc_nefsens.core.names import labeled_elements

#: The short form of the caveat that results from `priors=` carry.
UNTESTED = "Priors only: draws\nnot tested"
_WORD_JOINER = "\u2060"
_MARKUP = re.compile("[$<]")
_LINE_BREAK = re.compile("\n|<br>")


class Wording:
    """Writes labels for one backend. Only markup that the user's labeller added is kept."""

    def __init__(self, backend: str, labeller: BaseLabeller | None) -> None:
        self.backend, self.labeller = backend, labeller or BaseLabeller()

    def literal(self, text: str, width: int) -> str:
        """Return text that shows as it is written, in lines of at most `width` characters."""
        text = "\n".join(textwrap.fill(line, width) for line in text.split("\n"))
        if self.backend == "matplotlib":
            return text.replace("$", r"\$")
        if self.backend == "plotly":
            return html.escape(text, quote=False).replace("$", "&#36;")
        if self.backend == "bokeh":
            # An invisible character breaks up "$$", "\[" and "\(", which would start a formula.
            return re.sub(r"\$(?=\$)|\\(?=[\[(])", rf"\g<0>{_WORD_JOINER}", text)
        return text

    def name(
        self, name: str, width: int, array: Any = None, index: Mapping[Any, Any] | None = None
    ) -> str:
        """Label a variable, or the part of `array` at the positions in `index`."""
        isel = dict(index or {})
        sel = {dim: array[dim].values[position] for dim, position in isel.items()}
        label = self.labeller.make_label_flat(name, sel, isel)
        if _MARKUP.search(label) and not _MARKUP.search(f"{name}{list(sel.items())}"):
            return label
        return self.literal(label, width)

    def element(self, array: xr.DataArray, position: int, width: int) -> str:
        """Label an element of a result's quantity, given its flat position."""
        index = dict(zip(array.dims, np.unravel_index(position, array.shape), strict=True))
        return self.name(array.attrs.get("label", str(array.name)), width, array, index)


def elements_by_label(result: xr.DataTree) -> dict[str, tuple[xr.DataArray, int]]:
    """Map the name of each element in a summary to the arguments of `Wording.element`."""
    estimates = result["estimate"].to_dataset()
    if "settings" in result.children:
        estimates = estimates.isel(setting=0)
    return {
        name: (array, position)
        for array in estimates.values()
        for position, name in enumerate(labeled_elements(array))
    }


def count_lines(*labels: str) -> int:
    """Return the most lines that any of the labels has."""
    return max(len(_LINE_BREAK.split(label)) for label in labels)


def longest_line(*labels: str) -> int:
    """Return the most characters that any line of the labels shows."""
    return max(len(html.unescape(line)) for label in labels for line in _LINE_BREAK.split(label))
