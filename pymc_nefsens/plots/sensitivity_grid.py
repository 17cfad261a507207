"""The compact form of `plot_sensitivity`: a grid of variables by hyperparameters."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from arviz_plots import PlotCollection

from pymc_nefsens.analysis.summary import count_verdicts, describe_statistic
from pymc_nefsens.analysis.verdicts import ROBUST, SENSITIVE, UNDECIDED, UNRELIABLE
from pymc_nefsens.core.compat.arviz import backend_function
from pymc_nefsens.plots.backends import CHARACTER, LINE, Room, set_ticks
from pymc_nefsens.plots.canvas import Canvas
from pymc_nefsens.plots.verdicts import VERDICT_STYLES, has_verdict
from pymc_nefsens.plots.wording import count_lines, elements_by_label, longest_line

#: A cell is called robust only if all its elements are.
_PRIORITY = {SENSITIVE: 0, UNDECIDED: 1, UNRELIABLE: 2, ROBUST: 3}
_CELL, _NAME_WIDTH = 24, 45
#: The diameters of a marker at no change and at the threshold, and the most thresholds it shows.
_SMALLEST, _AT_THRESHOLD, _MOST_THRESHOLDS = 3, 9, 5


def draw_grid(
    canvas: Canvas,
    sens: xr.DataTree,
    table: pd.DataFrame,
    most: int | None,
    remarks: Sequence[str],
) -> PlotCollection:
    """Draw the rows of a summary on at most `most` variables and as many hyperparameters."""
    elements, rows = elements_by_label(sens), pd.DataFrame(table).reset_index()
    arrays = (elements[quantity][0] for quantity in rows["quantity"])
    rows["variable"] = [array.attrs.get("label", str(array.name)) for array in arrays]
    # The summary is sorted by size, so the first row of a cell is now the one that it shows.
    rows = rows.sort_values("verdict", key=lambda v: v.map(_PRIORITY), kind="stable")
    variables, hyperparameters = (
        pd.Index(rows[c].unique()[:most]) for c in ("variable", "hyperparameter")
    )
    is_shown = rows["variable"].isin(variables) & rows["hyperparameter"].isin(hyperparameters)
    cells = rows[is_shown].drop_duplicates(["variable", "hyperparameter"])

    labels = [_row_label(canvas, rows, name, elements) for name in variables]
    columns = [canvas.wording.name(name, _NAME_WIDTH) for name in hyperparameters]
    if not is_shown.all():
        remarks = [f"Not shown: {count_verdicts(rows['verdict'][~is_shown])}", *remarks]
    width = max(260, len(columns) * max(_CELL, count_lines(*columns) * LINE))
    height = max(170, len(labels) * max(_CELL, count_lines(*labels) * LINE))
    heading = f"Change in the {describe_statistic(sens)} per step"
    title = canvas.wording.literal("\n".join([heading, *remarks]), int(width / CHARACTER))
    below = int(np.ceil(longest_line(*columns) * CHARACTER / LINE))
    left = longest_line(*labels) * CHARACTER + 60
    room = Room(width, height, count_lines(title), below + 1, left, legend=190)

    x = xr.DataArray(hyperparameters.get_indexer(cells["hyperparameter"]), dims="row")
    y = len(labels) - 1 - xr.DataArray(variables.get_indexer(cells["variable"]), dims="row")
    threshold = float(sens.attrs["threshold"])
    size = xr.DataArray(_diameter(cells["standardized"].to_numpy() / threshold), dims="row")
    x = x.where(has_verdict(cells))
    canvas.open(x, room, overlay="verdict", **VERDICT_STYLES)
    canvas.draw("point", "scatter", x, y, label=lambda sel: sel["verdict"], size=size, width=1.5)
    for multiple, words in ((0.25, "sd"), (1, "sd (threshold)"), (_MOST_THRESHOLDS, "sd or more")):
        canvas.note(f"{multiple * threshold:g} {words}", float(_diameter(np.array(multiple))))

    panel = canvas.panel()
    set_ticks(canvas.backend, panel, "x", np.arange(len(columns)), columns, upright=True)
    set_ticks(canvas.backend, panel, "y", np.arange(len(labels))[::-1], labels)
    backend_function(canvas.backend, "xlim")((-0.6, len(columns) - 0.4), panel)
    backend_function(canvas.backend, "ylim")((-0.6, len(labels) - 0.4), panel)
    canvas.write("title", title)
    canvas.write("xlabel", "hyperparameter")
    canvas.write("ylabel", "quantity")
    return canvas.finish()


def _row_label(
    canvas: Canvas,
    rows: pd.DataFrame,
    variable: str,
    elements: Mapping[str, tuple[xr.DataArray, int]],
) -> str:
    own = rows["quantity"][rows["variable"] == variable].unique()
    if len(own) == 1:
        return canvas.wording.element(*elements[own[0]], _NAME_WIDTH)
    return f"{canvas.wording.name(variable, _NAME_WIDTH)} (worst of {len(own):,})"


def _diameter(thresholds: np.ndarray) -> np.ndarray:
    """Give a marker an area that grows with the change. One without a figure has a middle size."""
    size = np.nan_to_num(np.abs(thresholds), nan=1).clip(max=_MOST_THRESHOLDS)
    return np.sqrt(_SMALLEST**2 + (_AT_THRESHOLD**2 - _SMALLEST**2) * size)
