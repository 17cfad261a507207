"""A record for each figure that a report watches: a mean, an end of an interval or a decision.

Each is turned into the posterior mean of one function of the draws, with the change in that mean
that it can bear. An end of an interval has moved past a cutoff once the share of the posterior
beyond the cutoff has crossed 2.5%. So new weights need no sorting, only two matrix products.
"""

import numpy as np
from scipy import special

from pymc_nefsens.analysis.estimators.statistics import SeriesSummary, robust_spread
from pymc_nefsens.analysis.report.decisions import Decision
from pymc_nefsens.analysis.verdicts import mixing_reasons

MEAN_KIND, LOWER_END, UPPER_END, DECISION = "mean", "2.5%", "97.5%", "decision"
#: The mean of an event's margin. It ends no range, but shows whether a decision is being pushed.
GUIDE = "guide"

_TAIL = 0.025

RECORD = np.dtype(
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
        # For an end: the allowance from a plain count of the draws, over the smoothed one.
        ("counted", float),
    ]
)


def is_past_cutoff(records: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Tell which values, as (figure, draw), lie beyond their figure's cutoff."""
    is_lower = records["side"] < 0
    # One comparison serves both sides, since x < c unless x exceeds the number just below c.
    cutoffs = np.where(is_lower, np.nextafter(records["cutoff"], -np.inf), records["cutoff"])
    return (values > cutoffs[:, None]) ^ is_lower[:, None]


def centered_values(records: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Apply each figure's function to its series, and subtract its present mean."""
    values = series.reshape(len(series), -1)
    is_kept = (records["side"] == 0)[:, None] | np.isnan(values)
    return np.where(is_kept, values, is_past_cutoff(records, values)) - records["mean"][:, None]


def _new_records(kind: str, count: int, **fields: np.ndarray | float) -> np.ndarray:
    figures = np.zeros(count, RECORD)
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


def mean_records(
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
    return _new_records(MEAN_KIND, len(ordered), mean=ordered.mean(1), sd=sd, fall=fall, rise=rise)


def end_records(ordered: np.ndarray, allowed: np.ndarray, side: int, outward: int) -> np.ndarray:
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
    return _new_records(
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


def decision_records(
    decision: Decision, summary: SeriesSummary, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return a figure that can bear the distance to the level, and why it is unreliable."""
    if not summary.is_finite.all():
        raise ValueError(f"The quantity in {decision.text!r} is not finite in every draw.")
    [draws] = summary.ordered
    values = draws > 0 if decision.is_probability else draws
    distance = decision.level - values.mean()
    room = {"rise" if distance > 0 else "fall": max(abs(distance), np.finfo(float).tiny)}
    figures = _new_records(
        DECISION, 1, side=decision.is_probability, mean=values.mean(), sd=values.std(), **room
    )
    if decision.is_probability and not summary.is_two_valued.all():
        # A normal margin gives the level when its mean is that many sd above 0.
        [spread] = robust_spread(summary.ordered)
        way = max(abs(special.ndtri(decision.level) * spread - draws.mean()), threshold * spread)
        guide = _new_records(
            GUIDE, 1, mean=draws.mean(), sd=draws.std(), **dict.fromkeys(room, way)
        )
        figures = np.concatenate([figures, guide])
    return figures, mixing_reasons(summary.series)
