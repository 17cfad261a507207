"""The figures that a report watches, and how far they move under other weights or draws."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pymc_nefsens.analysis import verdicts
from pymc_nefsens.analysis.estimators.columns import Columns
from pymc_nefsens.analysis.estimators.covariance import HEAVY_TAIL, hill_index
from pymc_nefsens.analysis.estimators.statistics import SeriesSummary, robust_spread
from pymc_nefsens.analysis.quantities import Quantities
from pymc_nefsens.analysis.report.decisions import Decision
from pymc_nefsens.analysis.report.records import (
    GUIDE,
    RECORD,
    centered_values,
    decision_records,
    end_records,
    is_past_cutoff,
    mean_records,
)
from pymc_nefsens.core.memory import BLOCK_VALUES
from pymc_nefsens.core.names import labeled_elements
from pymc_nefsens.core.reasons import Reason, join_reasons

#: With fewer distinct values, an end of the interval moves in jumps as large as the threshold.
_FEWEST_VALUES = 50
_BLOCK = BLOCK_VALUES // 4


class Sample(NamedTuple):
    """Weighted draws of a posterior, with `tables` of the quantities whose draws are new."""

    weights: np.ndarray
    tables: Mapping[str, Columns] = {}


class Watchlist:
    """The figures of some quantities. `masks` select elements, and by default all of them."""

    def __init__(
        self,
        quantities: Quantities,
        tables: Mapping[str, Columns],
        masks: Mapping[str, np.ndarray],
        decisions: Sequence[Decision],
        threshold: float,
    ) -> None:
        self.quantities, self.tables, self.threshold = quantities, tables, threshold
        #: By their labels: elements that are watched but unreliable, and those that cannot be.
        self.unreliable: dict[str, Reason] = {}
        self.unwatched: dict[str, Reason] = {}
        #: The elements whose tails are too heavy for a mean, so that only the interval is watched.
        self.without_mean: list[str] = []
        #: Whether any element's spread is well below its sd.
        self.has_long_tails = False
        self._labels: dict[str, list[str]] = {}
        self.decisions = {decision.text: decision for decision in decisions}

        label_reasons = quantities.label_reasons()
        parts, beyond = (
            [np.empty(0, RECORD)],
            [sparse.csr_array((0, quantities.draws.size), dtype=np.float32)],
        )
        for name, table in tables.items():
            mask = masks.get(name, np.ones(table.width, bool))
            for block in (block for block in table.slices(_BLOCK) if mask[block].any()):
                summary = SeriesSummary(table.read(block))
                if name in self.decisions:
                    figures, reasons = decision_records(self.decisions[name], summary, threshold)
                else:
                    figures, reasons = self._element_figures(name, block, summary, mask[block])
                reasons = join_reasons(label_reasons.get(name, ""), reasons)
                for i in np.intersect1d(np.flatnonzero(reasons != ""), figures["position"]):
                    self.unreliable[self._label(name, block.start + i)] = reasons[i]
                beyond.append(_draws_beyond(figures, summary))
                figures["quantity"] = quantities.names.index(name)
                figures["position"] += block.start
                parts.append(figures)
        #: One record for each figure.
        self.records = records = np.concatenate(parts)
        self.allowances = np.minimum(records["fall"], records["rise"])
        self.can_end_range = records["kind"] != GUIDE
        self._beyond = sparse.vstack(beyond, format="csr")
        self._of_quantity = {
            name: np.flatnonzero(records["quantity"] == i)
            for i, name in enumerate(quantities.names)
        }
        self._shares = np.flatnonzero(records["side"])
        self._means = {
            name: (means, records["position"][means])
            for name, rows in self._of_quantity.items()
            if (means := rows[records["side"][rows] == 0]).size
        }

    def _element_figures(
        self, name: str, block: slice, summary: SeriesSummary, mask: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the figures of a block of elements, and why each element is unreliable."""
        ordered = summary.ordered
        reasons = verdicts.element_reasons(self.quantities, name, block, summary, prob=None)
        varies = (ordered != ordered[:, [ordered.shape[1] // 2]]).sum(1) >= verdicts.FEWEST_EVENTS
        # A true constant has no reason, and needs no mention.
        for i in np.flatnonzero(mask & ~varies & (reasons != "")):
            self.unwatched[self._label(name, block.start + i)] = reasons[i]
        spread, sd = robust_spread(ordered), ordered.std(1)
        has_ends = mask & varies & ((np.diff(ordered) > 0).sum(1) >= _FEWEST_VALUES)
        is_heavy = has_ends & (sd > 1.5 * spread)
        if is_heavy.any():
            self.has_long_tails = True
            heavy = ordered[is_heavy]
            distances = np.abs(heavy - heavy[:, [heavy.shape[1] // 2]])
            is_heavy[is_heavy] = hill_index(distances) > HEAVY_TAIL
            self.without_mean += [
                self._label(name, block.start + i) for i in np.flatnonzero(is_heavy)
            ]
        means = mean_records(summary, spread, sd, self.threshold)[mask & varies & ~is_heavy]
        ends = [
            end_records(ordered, self.threshold * spread, side, outward)[has_ends]
            for side in (-1, 1)
            for outward in (-1, 1)
        ]
        return np.concatenate([means, *ends]), reasons

    def _label(self, name: str, position: int) -> str:
        if name not in self._labels:
            self._labels[name] = labeled_elements(self.quantities.templates[name])
        return self._labels[name][position]

    def label(self, figure: int) -> str:
        """Name the element that a figure belongs to."""
        record = self.records[figure]
        return self._label(self.quantities.names[record["quantity"]], record["position"])

    @property
    def names(self) -> list[str]:
        """The quantities that have any figure."""
        return [name for name, rows in self._of_quantity.items() if rows.size]

    def counted(self, moved: Iterable[str]) -> np.ndarray:
        """Return a factor on each allowance, for when the draws of some quantities have moved.

        The very draws that lay between an end and its cutoff then cross it, so their count holds.
        """
        factors = np.ones(len(self.records))
        for rows in map(self._of_quantity.__getitem__, moved):
            factors[rows] = self.records["counted"][rows]
        return factors

    def progress(self, changes: np.ndarray) -> np.ndarray:
        """Return changes as shares of what each figure is allowed in that direction."""
        return np.maximum(changes / self.records["rise"], -changes / self.records["fall"])

    def changes(self, sample: Sample, skip_missing: bool = False) -> np.ndarray:
        """Return how far the mean of each figure's function lies from its present value."""
        changes, weights = np.zeros(len(self.records)), sample.weights.ravel()
        if old := [name for name in self.names if name not in sample.tables]:
            extra = weights - 1 / weights.size
            changes[self._shares] = self._beyond @ extra.astype(np.float32)
            for name in filter(self._means.__contains__, old):
                rows, positions = self._means[name]
                changes[rows] = self.tables[name].weighted_sums(extra)[positions]
        for name, table in sample.tables.items():
            for rows, values in self._blocks(name, table):
                # A draw that the new prior rules out may have no value under it.
                changes[rows] = (
                    np.where(np.isfinite(values) if skip_missing else weights > 0, values, 0)
                    @ weights
                )
        return changes

    def _blocks(self, name: str, table: Columns) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield some figures of a quantity, and their centred functions as (figure, draw)."""
        every = self._of_quantity[name]
        positions = self.records["position"][every]
        for block in table.slices(_BLOCK):
            is_inside = (positions >= block.start) & (positions < block.stop)
            if is_inside.any():
                series = table.read(block)[positions[is_inside] - block.start]
                yield every[is_inside], centered_values(self.records[every[is_inside]], series)

    def series(self, figures: np.ndarray, tables: Mapping[str, Columns]) -> np.ndarray:
        """Return some figures' functions less their present means, as (figure, chain, draw)."""
        records, tables = self.records[figures], {**self.tables, **tables}
        read = {}
        elements = list(
            zip(records["quantity"].tolist(), records["position"].tolist(), strict=True)
        )
        for quantity, position in set(elements):
            table = tables[self.quantities.names[quantity]]
            read[quantity, position] = table.read(slice(position, position + 1))[0]
        series = np.stack([read[element] for element in elements])
        return centered_values(records, series).reshape(series.shape)


def _draws_beyond(figures: np.ndarray, summary: SeriesSummary) -> sparse.csr_array:
    """Mark the draws past the cutoff, in a row for each figure that has one."""
    figures = figures[figures["side"] != 0]
    is_past = is_past_cutoff(
        figures, summary.series.reshape(summary.ordered.shape)[figures["position"]]
    )
    rows, columns = np.divmod(np.flatnonzero(is_past), is_past.shape[1])
    starts = np.searchsorted(rows, np.arange(len(figures) + 1))
    ones = np.ones(len(columns), np.float32)
    return sparse.csr_array(
        (ones, columns.astype(np.int32), starts.astype(np.int32)), is_past.shape
    )
