"""The figures that a report watches: means, ends of intervals and decisions.

Each is turned into the posterior mean of one function of the draws, with the change in that mean
that it can bear. An end of an interval has moved past a cutoff once the share of the posterior
beyond the cutoff has crossed 2.5%. So new weights need no sorting, only two matrix products.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from pymc_nefsens.analysis import verdicts
from pymc_nefsens.analysis.estimators.columns import Columns
from pymc_nefsens.analysis.estimators.covariance import HEAVY_TAIL, hill_index
from pymc_nefsens.analysis.estimators.statistics import SeriesSummary, robust_spread
from pymc_nefsens.analysis.quantities import Quantities
from pymc_nefsens.analysis.report.decisions import Decision
from pymc_nefsens.core.memory import BLOCK_VALUES
from pymc_nefsens.core.names import labeled_elements
from pymc_nefsens.core.reasons import Reason, join_reasons

MEAN_KIND, LOWER_END, UPPER_END, DECISION = "mean", "2.5%", "97.5%", "decision"
#: The mean of an event's margin. It ends no range, but shows whether a decision is being pushed.
GUIDE = "guide"

_TAIL = 0.025
#: With fewer distinct values, an end of the interval moves in jumps as large as the threshold.
_FEWEST_VALUES = 50
_BLOCK = BLOCK_VALUES // 4

_FIGURE = np.dtype(
    [
        ("kind", "U8"),
        # The quantity's place among `Quantities.names`, and the element's flat position in it.
        ("quantity", int),
        ("position", int),
        # The function is x if `side` is 0, and otherwise whether x is past the cutoff on that side.
        ("side", float),
        ("cutoff", float),
        # Its present mean and sd, and how far the mean may fall and rise.
        ("mean", float),
        ("sd", float),
        ("fall", float),
        ("rise", float),
        # The same allowance as a count of the draws gives it, as a multiple of that.
        ("counted", float),
    ]
)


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
            [np.empty(0, _FIGURE)],
            [sparse.csr_array((0, quantities.draws.size), dtype=np.float32)],
        )
        for name, table in tables.items():
            mask = masks.get(name, np.ones(table.width, bool))
            for block in (block for block in table.slices(_BLOCK) if mask[block].any()):
                summary = SeriesSummary(table.read(block))
                if name in self.decisions:
                    figures, reasons = _decision_figures(self.decisions[name], summary, threshold)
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
        means = _mean_figures(summary, spread, sd, self.threshold)[mask & varies & ~is_heavy]
        ends = [
            _end_figures(ordered, self.threshold * spread, side, outward)[has_ends]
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
                yield every[is_inside], _centered(self.records[every[is_inside]], series)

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
        return _centered(records, series).reshape(series.shape)


def _is_past(records: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Tell which values, as (figure, draw), lie beyond their figure's cutoff."""
    is_lower = records["side"] < 0
    # One comparison serves both sides, since x < c unless x exceeds the number just below c.
    cutoffs = np.where(is_lower, np.nextafter(records["cutoff"], -np.inf), records["cutoff"])
    return (values > cutoffs[:, None]) ^ is_lower[:, None]


def _centered(records: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Apply each figure's function to its series, and subtract its present mean."""
    values = series.reshape(len(series), -1)
    is_kept = (records["side"] == 0)[:, None] | np.isnan(values)
    return np.where(is_kept, values, _is_past(records, values)) - records["mean"][:, None]


def _new_figures(kind: str, count: int, **fields: np.ndarray | float) -> np.ndarray:
    figures = np.zeros(count, _FIGURE)
    defaults = {
        "kind": kind,
        "position": np.arange(count),
        "fall": np.inf,
        "rise": np.inf,
        "counted": 1,
    }
    for field, values in (defaults | fields).items():
        figures[field] = values
    return figures


def _mean_figures(
    summary: SeriesSummary, spread: np.ndarray, sd: np.ndarray, threshold: float
) -> np.ndarray:
    """Let a mean move by `threshold` spreads, and a probability as far on the probit scale."""
    ordered = summary.ordered
    probit = special.ndtri((ordered > ordered[:, :1]).mean(1))
    fall, rise = (
        np.where(
            summary.is_two_valued,
            np.ptp(ordered[:, [0, -1]], 1)
            * abs(special.ndtr(probit + move) - special.ndtr(probit)),
            threshold * spread,
        )
        for move in (-threshold, threshold)
    )
    return _new_figures(MEAN_KIND, len(ordered), mean=ordered.mean(1), sd=sd, fall=fall, rise=rise)


def _end_figures(ordered: np.ndarray, allowed: np.ndarray, side: int, outward: int) -> np.ndarray:
    """Return the figures for a move of one end of each interval, outward (1) or inward (-1)."""
    size = ordered.shape[1]
    # The draws from the outermost inward. With this sign, the tail is always the upper one.
    tail = side * ordered[:, ::-side]
    cutoff = tail[:, int(_TAIL * size)] + outward * allowed
    share = (tail > cutoff[:, None]).mean(1)
    # Few draws lie between the end and the cutoff, and among many elements some would seem to bear
    # almost nothing. A fitted tail is steadier, and is used as far as those draws agree with it.
    count = (outward * (_TAIL - share) * size).clip(1)
    fitted = _fitted_share(tail, outward * allowed)
    smooth = abs(_TAIL - fitted) * size * (share * size + 10) / (fitted * size + 10)
    error = 2.5 * np.sqrt(count)
    room = np.where(smooth > 0, smooth.clip(count - error, count + error), count) / size
    return _new_figures(
        UPPER_END if side > 0 else LOWER_END,
        len(ordered),
        side=side,
        cutoff=side * cutoff,
        mean=share,
        counted=count / size / room,
        sd=np.sqrt(share * (1 - share)),
        **{"rise" if outward > 0 else "fall": room},
    )


def _fitted_share(tail: np.ndarray, move: np.ndarray) -> np.ndarray:
    """Return the share beyond the moved end, in a Pareto tail through three quantiles."""
    outer, end, inner = (tail[:, int(_TAIL * factor * tail.shape[1])] for factor in (1 / 4, 1, 4))
    with np.errstate(all="ignore"):
        shape = np.log((outer - end) / (end - inner)) / np.log(4)
        scale = (outer - end) / special.boxcox(4, shape)
        growth = np.log1p((shape * move / scale).clip(-1)) / shape
        return (_TAIL * np.exp(-growth)).clip(max=1)


def _decision_figures(
    decision: Decision, summary: SeriesSummary, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return a figure that can bear the distance to the level, and why it is unreliable."""
    if not summary.is_finite.all():
        raise ValueError(f"The quantity in {decision.text!r} is not finite in every draw.")
    [draws] = summary.ordered
    values = draws > 0 if decision.is_probability else draws
    distance = decision.level - values.mean()
    room = {"rise" if distance > 0 else "fall": max(abs(distance), np.finfo(float).tiny)}
    figures = _new_figures(
        DECISION, 1, side=decision.is_probability, mean=values.mean(), sd=values.std(), **room
    )
    if decision.is_probability and not summary.is_two_valued.all():
        # A normal margin gives the level when its mean is that many sd above 0.
        [spread] = robust_spread(summary.ordered)
        way = max(abs(special.ndtri(decision.level) * spread - draws.mean()), threshold * spread)
        guide = _new_figures(
            GUIDE, 1, mean=draws.mean(), sd=draws.std(), **dict.fromkeys(room, way)
        )
        figures = np.concatenate([figures, guide])
    return figures, verdicts.mixing_reasons(summary.series)


def _draws_beyond(figures: np.ndarray, summary: SeriesSummary) -> sparse.csr_array:
    """Mark the draws past the cutoff, in a row for each figure that has one."""
    figures = figures[figures["side"] != 0]
    is_past = _is_past(figures, summary.series.reshape(summary.ordered.shape)[figures["position"]])
    rows, columns = np.divmod(np.flatnonzero(is_past), is_past.shape[1])
    starts = np.searchsorted(rows, np.arange(len(figures) + 1))
    ones = np.ones(len(columns), np.float32)
    return sparse.csr_array(
        (ones, columns.astype(np.int32), starts.astype(np.int32)), is_past.shape
    )
