"""Posterior means under other values of a perturbation's parameters, from the draws in hand."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pymc_nefsens.analysis import verdicts
from pymc_nefsens.analysis.estimators.columns import Columns
from pymc_nefsens.analysis.estimators.direct import directly_affected, recompute_deterministics
from pymc_nefsens.analysis.estimators.importance import smooth_weights, weighted_mean
from pymc_nefsens.analysis.estimators.reweighting.unvisited import UnvisitedMass
from pymc_nefsens.analysis.estimators.statistics import SeriesSummary, clean
from pymc_nefsens.analysis.mismatch import mismatch
from pymc_nefsens.analysis.perturbation import Perturbation, Setting
from pymc_nefsens.analysis.quantities import Quantities
from pymc_nefsens.core.graph.variables import unknown_variables
from pymc_nefsens.core.memory import BLOCK_VALUES
from pymc_nefsens.core.reasons import Reason, join_reasons

#: By the name of a quantity, an array with an entry for each of its elements.
type ByQuantity = dict[str, np.ndarray]

#: With more of the new posterior beyond the draws, no estimate is given. Less widens the error.
_LARGEST_ADDED_SHARE = 0.05


@dataclass
class Estimates:
    """The posterior means under one setting."""

    means: ByQuantity = field(default_factory=dict)
    errors: ByQuantity = field(default_factory=dict)
    #: Why each mean is unreliable.
    element_reasons: ByQuantity = field(default_factory=dict)
    pareto_k: float = np.inf
    ess: float = 0.0
    #: Why reweighting failed. Any means then come from a refit.
    reason: Reason = ""


class Reweighter:
    """Reweights the draws of some quantities, and keeps what all settings share."""

    def __init__(self, quantities: Quantities, perturbation: Perturbation) -> None:
        self.quantities, self.perturbation, self.draws = quantities, perturbation, quantities.draws
        self._unvisited = UnvisitedMass(self.draws, perturbation)

    @cached_property
    def mismatch(self) -> Reason:
        """How the draws differ from the model's posterior."""
        return mismatch(self.draws)

    @cached_property
    def tables(self) -> dict[str, Columns]:
        """The quantities' draws under the present prior."""
        return self.quantities.columns()

    @cached_property
    def element_reasons(self) -> ByQuantity:
        """Why those draws are unreliable."""
        return check_tables(self.quantities, self.tables)

    @cached_property
    def unknown_variables(self) -> list[str]:
        """The variables that the model does not know, if a parameter may enter them directly."""
        if not any(map(self.perturbation.entered_deterministics, self.perturbation.names)):
            return []
        return unknown_variables(self.draws.model, self.quantities.variables)

    def at(self, setting: Setting) -> Estimates:
        """Return the estimates, or else the reason why these draws cannot give them."""
        log_ratios, reason = self.perturbation.log_ratio(self.draws, setting)
        if self.mismatch or reason:
            return Estimates(reason=self.mismatch or reason)
        weights = smooth_weights(log_ratios)
        unvisited = None if weights.reason else self._unvisited.points(setting, log_ratios)
        share = unvisited.shares.sum() if unvisited else 0.0
        if reason := weights.reason or self._unvisited_reason(setting, share):
            return Estimates(pareto_k=weights.pareto_k, ess=weights.ess, reason=reason)

        recomputed = self._recompute(setting)
        means, errors = weighted_means(self.tables | recomputed, weights.values)
        # Mass beyond the draws widens the errors, unless it is below a hundredth of one draw.
        if unvisited and share * weights.ess > 0.01:
            for name, mean in means.items():
                gaps = self.quantities.at(name, unvisited.values, unvisited.positions) - mean
                bias = unvisited.shares @ np.where(np.isfinite(gaps), gaps, 0)
                errors[name] = np.hypot(errors[name], bias)
        # The weights follow variables that need not be among the quantities, and may mix worse.
        series = weights.values[None].copy()
        clean(series)
        weights_reason = verdicts.mixing_reasons(series)
        reasons = self.element_reasons
        if recomputed:
            reasons = reasons | check_tables(self.quantities, recomputed)
        reasons = {name: join_reasons(reasons[name], weights_reason) for name in reasons}
        return Estimates(means, errors, reasons, weights.pareto_k, weights.ess)

    def _unvisited_reason(self, setting: Setting, share: float) -> Reason:
        """Return a reason if too much of the new posterior lies in tails or modes without draws."""
        if share > _LARGEST_ADDED_SHARE:
            return f"as much as {share:.0%} of that posterior may lie where there are no draws"
        if self.draws.missed_share is not None:
            share = self.draws.missed_share(self.perturbation.changed_model(setting))
            # Another mode may lie any distance away, so a share matters unless chance explains it.
            if share > max(1e-3, 10 / self.draws.size):
                return f"about {100 * share:.3g}% of that posterior lies in modes with no draws"
        return ""

    def _recompute(self, setting: Setting) -> dict[str, Columns]:
        """Return new draws of the quantities that a changed parameter enters directly."""
        quantities, perturbation = self.quantities, self.perturbation
        changed = [name for name in setting if setting[name] != perturbation.present[name]]
        if not (names := directly_affected(quantities, perturbation, changed)):
            return {}
        chunks = (
            (positions, recompute_deterministics(perturbation, chunk, setting))
            for positions, chunk in quantities.chunks()
        )
        return quantities.tabulate(names, chunks)


def weighted_means(
    tables: Mapping[str, Columns], weights: np.ndarray
) -> tuple[ByQuantity, ByQuantity]:
    """Return the weighted mean of every column, and its Monte Carlo error."""
    means, errors = {}, {}
    for name, table in tables.items():
        parts = [weighted_mean(table.read(block), weights) for block in table.slices(BLOCK_VALUES)]
        means[name], errors[name] = map(np.concatenate, zip(*parts, strict=True))
    return means, errors


def check_tables(quantities: Quantities, tables: Mapping[str, Columns]) -> ByQuantity:
    """Return the reason, if any, why the draws in each column are unreliable."""
    sampler_reason = verdicts.sampler_reason(quantities.draws)
    label_reasons, reasons = quantities.label_reasons(), {}
    for name, table in tables.items():
        parts = [
            verdicts.element_reasons(quantities, name, b, SeriesSummary(table.read(b)), prob=None)
            for b in table.slices(BLOCK_VALUES)
        ]
        reasons[name] = join_reasons(label_reasons.get(name, ""), sampler_reason, np.hstack(parts))
    return reasons
