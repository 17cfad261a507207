"""Each hyperparameter's range, around its present value."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_base.labels import BaseLabeller
from arviz_plots import PlotCollection

from pymc_nefsens.analysis import verdicts
from pymc_nefsens.analysis.report.table import COLUMNS, end_cell, value_cell
from pymc_nefsens.analysis.summary import count_verdicts
from pymc_nefsens.core.compat.arviz import backend_function
from pymc_nefsens.core.inputs import whole_number
from pymc_nefsens.plots.backends import CHARACTER, LINE, Room, set_ticks
from pymc_nefsens.plots.canvas import AesByVisuals, Canvas, Visuals, as_segments
from pymc_nefsens.plots.wording import count_lines, longest_line

_VISUALS = {"range": ["color"], "moved": ["color"], "value": [], "end_labels": [], "near": []}
#: Priors that are further apart hardly overlap at all, and are drawn at this distance.
_FARTHEST = 3
_NAME_WIDTH = 50


def plot_report(
    report: pd.DataFrame,
    *,
    max_rows: int | None = 40,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: BaseLabeller | None = None,
    aes_by_visuals: AesByVisuals | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot the range of each hyperparameter around its present value, coloured by its verdict.

    The axis measures how far the prior has changed, so that all rows share it: a distance of 1 is
    as far as a normal prior goes when its mean moves by one sd. Each end is labelled with the
    hyperparameter's value there, and has a dot if something has moved.

    Parameters
    ----------
    report : DataFrame
        What `report` returned, or some of its rows.
    max_rows : int or None, default 40
        The most rows to draw. The title counts the verdicts of the others.
    plot_collection, backend, labeller, aes_by_visuals : optional
        As in ArviZ. ``color`` is mapped to the dimension ``verdict``.
    visuals : dict, optional
        Keyword arguments, or False to leave it out, for ``range``, ``moved``, ``value``,
        ``end_labels``, ``near``, ``title``, ``xlabel``, ``ylabel`` and ``legend``.
    **pc_kwargs
        Passed to ``PlotCollection.wrap``.

    Returns
    -------
    PlotCollection

    Examples
    --------
    >>> import arviz as az, numpy as np, pymc as pm, pymc_nefsens as nef
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=[1, 2, 3])
    >>> draws = np.random.default_rng(0).normal(1.5, 0.5, (4, 1000))  # or pm.sample()
    >>> pc = nef.plot_report(nef.report(az.from_dict({"posterior": {"mu": draws}}), model=model))
    """
    canvas = Canvas(
        "distance", _VISUALS, plot_collection, backend, labeller, aes_by_visuals, visuals, pc_kwargs
    )
    if not isinstance(report, pd.DataFrame) or not set(COLUMNS) <= set(report.columns):
        raise TypeError("report must be the result of nef.report, with all its columns.")
    if report.empty:
        raise ValueError("The report has no rows to draw.")
    rows = report.iloc[: None if max_rows is None else whole_number(max_rows, "max_rows", least=1)]
    distances = rows[["lower_distance", "upper_distance"]].to_numpy(float)
    x = xr.DataArray([-1, 1] * distances.clip(max=_FARTHEST), dims=("row", "end"))
    y = xr.DataArray(np.arange(len(rows))[::-1], dims="row")
    labels = [_row_label(canvas, row) for row in rows.itertuples()]
    title = ""
    if len(rows) < len(report):
        title = f"Not shown: {count_verdicts(report['verdict'].iloc[len(rows) :])}"
    height = max(110, len(rows) * (count_lines(*labels) * LINE + 8))
    room = Room(560, height, 1, left=longest_line(*labels) * CHARACTER + 30, legend=190)
    verdict = xr.DataArray(verdicts.REPORT_VERDICTS, {"verdict": verdicts.REPORT_VERDICTS})
    colors = [verdicts.COLORS[name] for name in verdicts.REPORT_VERDICTS]
    by_verdict = x.where(verdict == xr.DataArray(rows["verdict"].to_numpy(str), dims="row"))
    canvas.open(by_verdict, room, overlay="verdict", color=colors)

    span = [-0.7, len(rows) - 0.3]
    canvas.draw("near", "vspan", -1, 1, label="near priors", color="B3", alpha=0.15)
    canvas.draw("value", "line", [0, 0], span, label="present value", color="B2", width=1)
    segments = as_segments(by_verdict.isel(end=0), by_verdict.isel(end=1), y)
    canvas.draw("range", "line", *segments, label=lambda sel: sel["verdict"], color="B1", width=4)
    has_moved = xr.DataArray(rows[["lower_moved", "upper_moved"]].to_numpy(bool), dims=x.dims)
    canvas.draw("moved", "scatter", by_verdict.where(has_moved), y, color="B1", size=10)
    canvas.note("a result moves", diameter=10)
    for row, place, ends in zip(rows.itertuples(), y.values, x.values, strict=True):
        for side, at in zip(("lower", "upper"), ends, strict=True):
            if np.isfinite(at):
                canvas.annotate(
                    "end_labels",
                    at + (0.12 if side == "upper" else -0.12),
                    place,
                    canvas.wording.literal(end_cell(row, side), _NAME_WIDTH),
                    horizontal_align="left" if side == "upper" else "right",
                )
    set_ticks(canvas.backend, canvas.panel(), "y", y.values, labels)
    ticks = np.arange(-_FARTHEST, _FARTHEST + 1)
    shown = [f"{abs(tick)}{'+' * int(abs(tick) == _FARTHEST)}" for tick in ticks]
    set_ticks(canvas.backend, canvas.panel(), "x", ticks, shown)
    backend_function(canvas.backend, "ylim")(span, canvas.panel())
    backend_function(canvas.backend, "xlim")((-1.45 * _FARTHEST, 1.45 * _FARTHEST), canvas.panel())
    canvas.write("title", title)
    canvas.write("xlabel", "lower  ←  distance from the present prior  →  higher")
    canvas.write("ylabel", "")
    return canvas.finish()


def _row_label(canvas: Canvas, row: Any) -> str:
    label = f"{canvas.wording.name(row.Index, _NAME_WIDTH)} = {value_cell(row)}"
    if np.isnan(row.lower):
        return f"{label} ({row.verdict})"
    return f"{label} (no step)" if np.isnan(row.lower_distance + row.upper_distance) else label
