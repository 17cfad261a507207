"""The report as a DataFrame, and how it prints."""

from typing import Any

import numpy as np
import pandas as pd

from pymc_nefsens.analysis.display import (
    AnnotatedFrame,
    cite,
    footnotes,
    format_number,
    round_to_error,
)
from pymc_nefsens.analysis.report.records import LOWER_END, MEAN_KIND, UPPER_END

COLUMNS = {
    "value": np.nan,
    "lower": np.nan,
    "upper": np.nan,
    "quantity": "",
    "figure": "",
    "verdict": "",
    "reason": "",
    "prior_share": np.nan,
    "worth": np.nan,
    "conflict": np.nan,
    "remark": "",
    "lower_moved": False,
    "upper_moved": False,
    "lower_distance": np.nan,
    "upper_distance": np.nan,
    "method": "",
}


class Report(AnnotatedFrame):
    """Prints each range to the digits that it has, and marks the ends at which nothing moved."""

    def _format(self, rows: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
        if list(rows.columns) != list(COLUMNS):
            return super()._format(rows)
        marks: dict[str, str] = {}
        cells = [
            {
                "value": value_cell(row),
                "lower": end_cell(row, "lower"),
                "upper": end_cell(row, "upper"),
                "moves first": _quantity_cell(row.quantity, row.figure),
                "verdict": row.verdict,
                "": cite(row.reason, marks),
                "prior_share": _rounded(row.prior_share),
                "worth": _rounded(row.worth),
                "conflict": "-"
                if np.isnan(row.conflict)
                else f"{round(row.conflict, 1) + 0.0:.1f}",
                " ": cite(row.remark, marks),
            }
            for row in rows.itertuples()
        ]
        table = pd.DataFrame(cells, rows.index)
        return table.loc[:, (table != "").any()], footnotes(marks)


def format_end(end: float, value: float) -> str:
    """Write an end to two digits of its distance from the present value, or from 0 if nearer."""
    distance = min(abs(end - value), abs(end) or np.inf)
    if 0 < value < end < 1:  # The digits of a probability near 1 matter too.
        distance = min(distance, 1 - end)
    number = float(round_to_error(end, distance))
    return f"{number:.12g}" if number == 0 or 1e-4 <= abs(number) < 1e6 else _scientific(number)


def _scientific(number: float) -> str:
    return np.format_float_scientific(number, 11, trim="-", exp_digits=1).replace("e+", "e")


def value_cell(row: Any) -> str:
    """Write a row's value to four digits, or to as many as keep it inside its range."""
    distances = [abs(end - row.value) for end in (row.lower, row.upper) if abs(end - row.value) > 0]
    digits = np.log10(abs(row.value) / min(distances)) + 2 if distances and row.value else 0
    return format_number(row.value, int(np.clip(np.ceil(digits), 4, 12)))


def end_cell(row: Any, side: str) -> str:
    """Write the `lower` or `upper` end of a row, with a sign if the range may go on beyond it."""
    end = getattr(row, side)
    sign = "" if getattr(row, f"{side}_moved") else {"lower": "≤ ", "upper": "≥ "}[side]
    return "-" if np.isnan(end) else sign + format_end(end, row.value)


def _quantity_cell(quantity: str, figure: str) -> str:
    return (
        f"{quantity} ({figure})" if figure in (MEAN_KIND, LOWER_END, UPPER_END) else quantity or "-"
    )


def _rounded(number: float) -> str:
    if np.isnan(number):
        return "-"
    return _scientific(float(f"{number:.1g}")) if 0 < number < 1e-4 else format_number(number, 2)
