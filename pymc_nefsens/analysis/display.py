"""How numbers are written, and a DataFrame that prints with notes, in a terminal and Jupyter."""

import html
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pymc_nefsens.analysis.verdicts import COLORS

_SHOWN_ROWS = 40
_SHOWN_NAMES = 8
#: An error below this share of its figure comes from floating point, not from Monte Carlo.
_ROUNDING = 1e-10

_BADGES = {
    verdict: (
        f'<span style="background: {color}; color: white; font-weight: bold; '
        f'padding: 1px 6px; border-radius: 3px; white-space: nowrap">{verdict}</span>'
    )
    for verdict, color in COLORS.items()
}
# A bracket at the start of a row would be read as an argument of the line break before it.
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"${character}$" for character in "<>|"}
    | {"[": "{[}", "]": "{]}", "≤": r"$\le$", "≥": r"$\ge$", "±": r"$\pm$", "×": r"$\times$"}
    | {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\\": r"\textbackslash{}"}
)


class AnnotatedFrame(pd.DataFrame):
    """Shows its first rows, with the `reason` column as footnotes and `attrs["notes"]` after them.

    A selection of its rows prints alike. One without a `reason` column is a plain DataFrame.
    """

    @property
    def _constructor(self) -> Callable[..., pd.DataFrame]:
        def build(*args: Any, **kwargs: Any) -> pd.DataFrame:
            frame = pd.DataFrame(*args, **kwargs)
            has_reasons = frame.columns.is_unique and "reason" in frame.columns[1:].tolist()
            is_text = has_reasons and pd.api.types.is_string_dtype(frame["reason"])
            return type(self)(frame) if is_text else frame

        return build

    def __repr__(self) -> str:
        cells, notes = self._cells_and_notes(_SHOWN_ROWS)
        lines = [textwrap.fill(note, 100, subsequent_indent="    ") for note in notes]
        parts = [
            cells.to_string() if len(self) else "",
            "\n".join(lines),
            textwrap.fill(self._closing, 100),
        ]
        return "\n\n".join(filter(None, parts))

    def _repr_html_(self) -> str:
        cells, notes = self._cells_and_notes(_SHOWN_ROWS)
        cells = _escaped(cells, lambda text: re.sub("(?<=[≤≥]) ", "&nbsp;", html.escape(text)))
        if "verdict" in cells:
            cells["verdict"] = [_BADGES.get(verdict, verdict) for verdict in cells["verdict"]]
        table = cells.to_html(escape=False) if len(self) else ""
        paragraphs = ["<br>".join(map(html.escape, notes)), html.escape(self._closing)]
        text = "".join(f"<p>{paragraph}</p>" for paragraph in paragraphs if paragraph)
        # These classes keep MathJax from reading dollar signs in names as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}{text}</div>'

    def to_latex(self, buf: Any = None, **kwargs: Any) -> str | None:
        """Write every row as it prints, and the notes. Other arguments go to pandas."""
        cells, notes = self._cells_and_notes(len(self))
        cells = _escaped(cells, _escape_latex)
        cells = cells.reset_index() if kwargs.pop("index", True) else cells
        table = cells.to_latex(**kwargs | {"escape": False, "index": False})
        lines = "".join(f"\\par\\noindent {_escape_latex(note)}\n" for note in notes)
        # The notes stay with the table if it floats.
        body, end, rest = table.partition("\\end{table}")
        footer = f"\\par\\smallskip{{\\footnotesize\\raggedright\n{lines}\\par}}\n" if notes else ""
        closing = f"\n{_escape_latex(self._closing)}\n" if self._closing else ""
        return _write(body + footer + end + rest + closing, buf)

    def to_markdown(self, buf: Any = None, **kwargs: Any) -> str | None:
        """Write every row as it prints, and the notes. Other arguments go to pandas."""
        cells, notes = self._cells_and_notes(len(self))
        cells = _escaped(cells, _escape_markdown)
        cells = cells.reset_index() if kwargs.pop("index", True) else cells
        table = cells.to_markdown(**{"disable_numparse": True} | kwargs, index=False)
        paragraphs = map(_escape_markdown, filter(None, [*notes, self._closing]))
        return _write("\n\n".join([table, *paragraphs]) + "\n", buf)

    @property
    def _closing(self) -> str:
        return self.attrs.get("text", "")

    def _cells_and_notes(self, most_rows: int) -> tuple[pd.DataFrame, list[str]]:
        cells, notes = self._format(pd.DataFrame(self.iloc[:most_rows]))
        if len(self) > len(cells):
            notes.insert(0, f"{len(self) - len(cells):,} more rows. Select with .loc or .query.")
        return cells, notes + list(self.attrs.get("notes", ()))

    def _format(self, rows: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
        """Return some rows as text, and their footnotes."""
        marks: dict[str, str] = {}
        if "reason" in rows:
            reasons = rows.pop("reason").fillna("")
            if any(cited := [cite(reason, marks) for reason in reasons]):
                rows[""] = cited
        return rows.map(_format_cell), footnotes(marks)


def cite(reason: str, marks: dict[str, str]) -> str:
    """Return the mark of a reason's footnote, and enter a new one in `marks`."""
    return reason and marks.setdefault(reason, f"[{len(marks) + 1}]")


def footnotes(marks: Mapping[str, str]) -> list[str]:
    """Write each reason as a sentence after its mark."""
    return [
        f"{mark} {reason[0].upper()}{reason[1:].rstrip('.')}." for reason, mark in marks.items()
    ]


def _escaped(cells: pd.DataFrame, escape: Callable[[str], str]) -> pd.DataFrame:
    def escape_label(label: object) -> str | None:
        return None if label is None else escape(str(label))

    renamed = cells.map(escape).rename(index=escape_label, columns=escape_label)
    return renamed.rename_axis(list(map(escape_label, cells.index.names)))


def _escape_latex(text: str) -> str:
    return text.translate(_LATEX)


def _escape_markdown(text: str) -> str:
    # An underscore within a word starts no emphasis.
    return re.sub(r"[\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def _write(text: str, buf: Any) -> str | None:
    """Return the text, or write it to a path or a file, as pandas does."""
    if buf is None:
        return text
    if isinstance(buf, str | Path):
        Path(buf).write_text(text, encoding="utf-8")
    else:
        buf.write(text)
    return None


def left_out_notes(reasons: Mapping[str, str]) -> list[str]:
    """Return one line for each reason, with the names that it applies to."""
    names = defaultdict(list)
    for name, reason in reasons.items():
        names[reason].append(name)
    return [
        f"Left out: {abridge(group, _SHOWN_NAMES)}. {reason}" for reason, group in names.items()
    ]


def abridge(names: Sequence[str], most: int) -> str:
    """List the first names, and count the rest."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def round_to_error(values: float | np.ndarray, errors: float | np.ndarray) -> np.ndarray:
    """Round to the second digit of the error. A figure without error keeps six digits."""
    with np.errstate(all="ignore"):
        size = np.abs(values)
        errors = np.where((errors > _ROUNDING * size) & (errors < np.inf), errors, 1e-4 * size)
        place = np.floor(np.log10(errors)) - 1
        # Powers of ten above 1 are exact, so that the result prints without stray digits.
        up, down = 10.0 ** np.maximum(-place, 0), 10.0 ** np.maximum(place, 0)
        rounded = np.round(values * up / down) * down / up + 0.0  # Adding 0 turns -0.0 into 0.0.
    return np.where(np.isfinite(rounded), rounded, values)


def format_number(value: float | np.ndarray, digits: int = 12) -> str:
    """Write a number with an exponent only if it is very large or small."""
    rounded = float(f"{value:.{digits}g}") + 0.0
    return f"{rounded:.12g}"


def format_with_error(value: float, error: float) -> str:
    """Write a figure and its Monte Carlo error, to the digits that the error supports."""
    figure, margin = round_to_error(np.array([value, error]), error)
    return format_number(figure) + (
        f" ± {format_number(margin)}" if error > _ROUNDING * abs(value) else ""
    )


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        # A figure that was rounded to its error is shown whole, and any other to six digits.
        is_rounded = float(format_number(value)) == value
        return "-" if np.isnan(value) else format_number(value, 12 if is_rounded else 6)
    return str(value)
