"""Verdicts, and the reasons why draws may not support one."""

import math

import numpy as np
from pytensor.graph import Variable

from pymc_nefsens.analysis.estimators.statistics import SeriesSummary
from pymc_nefsens.analysis.quantities import Quantities
from pymc_nefsens.core.compat.pymc.signatures import distribution_name
from pymc_nefsens.core.diagnostics import mixing
from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.reasons import Reason, join_reasons, reasons_where

ROBUST, SENSITIVE, UNDECIDED, UNRELIABLE = "locally robust", "sensitive", "undecided", "unreliable"
#: A report's verdict, which holds over a range and not just locally.
ROBUST_OVER_RANGE = "robust"
#: In the order of a report's rows.
REPORT_VERDICTS = [SENSITIVE, UNDECIDED, UNRELIABLE, ROBUST_OVER_RANGE]
#: Colours that the colour-blind tell apart.
COLORS = {
    SENSITIVE: "#d55e00",
    UNDECIDED: "#cc79a7",
    ROBUST: "#0072b2",
    ROBUST_OVER_RANGE: "#0072b2",
    UNRELIABLE: "#777777",
}
Z_95 = 1.96

# These are looser than a sampler's warnings: among a thousand well-mixed quantities a few pass
# R-hat 1.01 by chance, and the error bars already widen as the effective sample size falls.
FEWEST_EFFECTIVE_DRAWS = 250
SUSPECT_RHAT, LARGEST_RHAT = 1.02, 1.05
LARGEST_DIVERGENT_SHARE = 0.002
FEWEST_EVENTS = 10
LARGEST_UNVISITED_SHARE = 0.15

NO_STEP = "no prior defines a step for this hyperparameter. Give one with steps="
SPANS_THRESHOLD = "the Monte Carlo interval spans the threshold. Draw more"
NOT_FINITE = "the quantity is not finite in every draw. Redefine it so that it is"
DISCRETE = "a quantile of a discrete quantity moves in jumps. Ask for a probability or the mean"
RARE = f"too few effective draws: fewer than {FEWEST_EVENTS} show the rarer outcome. Draw more"
ONE_OUTCOME = (
    "too few effective draws: it has the same outcome in all of them, so the probability of any "
    "other is unknown. Draw more"
)
THIN_TAIL = "too few effective draws lie beyond this quantile. Draw more"
WRAPPED_ANGLE = (
    "this angle's draws lie on both sides of the point where its circle closes. Turn it with "
    "quantities=, so that they lie together"
)
UNVISITED_MASS = (
    "much of this model's posterior lies beyond the draws. Sample again, and look for a removed "
    "constraint or for several modes"
)
UNKNOWN_ORIGIN = (
    "the model does not know this variable, which may depend on the hyperparameter directly. "
    "Compute it with quantities="
)


def heavy_tail_reason(stat: str) -> Reason:
    """Return the reason for a derivative that rests on a heavy tail."""
    remedy = "Draw more" if stat == "quantile" else "Ask for a quantile, or draw more"
    return (
        "a heavy tail: a few draws carry the derivative, and rarer ones could change the verdict. "
        f"{remedy}"
    )


def edge_reason(draws: Draws, what: str) -> Reason:
    """Return the reason for a score or a density that is not finite."""
    remedy = (
        "Use a prior that puts less mass there"
        if draws.unconstrained
        else "Use nef.sample, or pm.sample(idata_kwargs={'include_transformed': True})"
    )
    return (
        f"the {what} is not finite in every draw, as when draws round onto the edge of their "
        f"space. {remedy}"
    )


def sampler_reason(draws: Draws) -> Reason:
    """Return the reason, if any, why nothing from these draws can be relied on."""
    count, share = draws.divergences()
    if share > LARGEST_DIVERGENT_SHARE:
        return (
            f"{count:,} transitions ({share:.1%}) were divergent. Raise target_accept, or "
            "reparametrise the model"
        )
    for rv in draws.model.free_RVs:
        if rv.dtype.startswith("float") and _never_moved(draws, rv):
            return f"the sampler never moved {rv.name}: too few effective draws. Sample again"
    return ""


def _never_moved(draws: Draws, rv: Variable) -> bool:
    """Tell whether every chain stays at its first value, although the prior allows others."""
    array = draws.posterior.variables[rv.name]
    first = array[:, :1].values
    # The last draw settles it for nearly every variable, and spares reading the rest.
    if (array[:, -1:].values != first).any() or (array != array[:, 0]).any():
        return False
    # Weights of which one is 1 and the rest 0 may have no other value.
    is_corner = getattr(rv.owner.op, "ndim_supp", 0) and set(first.flat) - {0} == {1}
    return not is_corner and distribution_name(rv.owner.op) != "DiracDelta"


def element_reasons(
    quantities: Quantities, name: str, columns: slice, summary: SeriesSummary, prob: float | None
) -> np.ndarray:
    """Return why the draws in some columns of a quantity give no reliable statistic.

    `summary` holds those draws, and `prob` is given if the statistic is a quantile.
    """
    size = summary.ordered.shape[1]
    off_median = (summary.ordered != summary.ordered[:, size // 2, None]).sum(1)
    is_rare = (off_median > 0) & (off_median < min(FEWEST_EVENTS, size / 10))
    # Draws alone cannot tell a constant from an event that none of them shows.
    has_one_outcome = summary.is_constant & summary.is_finite
    if has_one_outcome.any():
        has_one_outcome &= quantities.can_vary(name)[columns]
    is_thin = prob is not None and min(prob, 1 - prob) * size < 2 * FEWEST_EVENTS
    period = quantities.draws.periods.get(name)
    reasons = join_reasons(
        mixing_reasons(summary.series),
        reasons_where(period is not None and _wraps_around(summary.series, period), WRAPPED_ANGLE),
        reasons_where(is_rare, RARE),
        reasons_where(has_one_outcome, ONE_OUTCOME),
        reasons_where(is_thin, THIN_TAIL),
    )
    return np.where(summary.is_finite, reasons, NOT_FINITE)


def _wraps_around(series: np.ndarray, period: float) -> np.ndarray:
    """Tell which angles would have a smaller spread if their circle were cut elsewhere."""
    angles = series.reshape(len(series), -1) * 2 * np.pi / period
    points = np.exp(1j * angles)
    centered = np.angle(points * points.mean(1, keepdims=True).conj())
    return angles.std(1) > 1.1 * centered.std(1)


def mixing_reasons(series: np.ndarray) -> np.ndarray:
    """Return a reason for each series that mixed badly. `statistics.clean` must have seen them."""
    _, chains, length = series.shape
    by_chain = np.moveaxis(series, 0, -1)
    # Most series pass cheaply when thinned, since thinning only lowers the effective size.
    rhat, ess = mixing(by_chain, keep=math.ceil(4 * FEWEST_EFFECTIVE_DRAWS / chains))
    suspect = (ess < 2 * FEWEST_EFFECTIVE_DRAWS) | (rhat > SUSPECT_RHAT)
    if suspect.any():
        rhat[suspect], ess[suspect] = mixing(by_chain[..., suspect], keep=4000)
    few = (ess < FEWEST_EFFECTIVE_DRAWS) | (chains * length < FEWEST_EFFECTIVE_DRAWS)
    disagree = (rhat > np.where(few, SUSPECT_RHAT, LARGEST_RHAT)) & (length >= 4)
    return join_reasons(
        reasons_where(
            disagree,
            f"the {'chains' if chains > 1 else 'halves of the chain'} disagree (R-hat is high). "
            "Tune and draw for longer, and look for several modes",
        ),
        reasons_where(few, f"too few effective draws (below {FEWEST_EFFECTIVE_DRAWS}). Draw more"),
    )


def judge(
    standardized: np.ndarray, mcse: np.ndarray, threshold: float, reasons: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the verdict of each standardised sensitivity, and the reason for it."""
    size = np.abs(standardized)
    with np.errstate(invalid="ignore"):
        is_robust = size + Z_95 * mcse < threshold
        is_sensitive = (size - Z_95 * mcse > threshold) | np.isinf(size)
    # The first condition that holds picks an entry of the two lists below, or else the last entry.
    case = np.select([reasons != "", is_robust, is_sensitive, np.isnan(size)], range(4), 4)
    verdict = np.array([UNRELIABLE, ROBUST, SENSITIVE, UNDECIDED, UNDECIDED], object)[case]
    why_undecided = np.array(["", "", "", NO_STEP, SPANS_THRESHOLD], object)[case]
    return verdict, np.where(case == 0, reasons, why_undecided)
