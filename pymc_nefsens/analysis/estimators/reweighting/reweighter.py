"""Posterior estimates under other values of a perturbation's parameters, from the draws in hand."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pymc_nefsens.analysis import verdicts
from pymc_nefsens.analysis.estimators.columns import Columns
from pymc_nefsens.analysis.estimators.importance import UnvisitedPoints
from pymc_nefsens.analysis.estimators.reweighting.figures import (
    MEAN,
    Beyond,
    Figure,
    Figures,
    weighted_figures,
)
from pymc_nefsens.analysis.estimators.reweighting.samples import (
    ImportanceSample,
    ImportanceSampler,
    weights_reason,
)
from pymc_nefsens.analysis.estimators.statistics import SeriesSummary
from pymc_nefsens.analysis.mismatch import mismatch
from pymc_nefsens.analysis.perturbation import Perturbation, Setting
from pymc_nefsens.analysis.quantities import Quantities
from pymc_nefsens.core.diagnostics import batch_sums, error_of_total
from pymc_nefsens.core.graph.variables import unknown_variables
from pymc_nefsens.core.memory import BLOCK_VALUES
from pymc_nefsens.core.reasons import Reason, join_reasons

#: By the name of a quantity, an array with an entry for each of its elements.
type ByQuantity = dict[str, np.ndarray]


@dataclass
class Estimates:
    """The figures of each quantity under one setting."""

    figures: dict[str, Figures] = field(default_factory=dict)
    #: Why each element's figures are unreliable.
    element_reasons: ByQuantity = field(default_factory=dict)
    pareto_k: float = np.inf
    ess: float = 0.0
    #: Why reweighting failed. Any figures then come from a refit.
    reason: Reason = ""
    is_moment_matched: bool = False
    #: The log of the mean importance ratio, and its Monte Carlo error.
    log_mean_ratio: tuple[float, float] = (np.nan, np.nan)


class Reweighter:
    """Reweights the draws of some quantities, and keeps what all settings share."""

    def __init__(
        self, quantities: Quantities, perturbation: Perturbation, moment_match: bool = False
    ) -> None:
        self.quantities, self.perturbation, self.draws = quantities, perturbation, quantities.draws
        self.moment_match, self._sampler = moment_match, ImportanceSampler(quantities, perturbation)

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

    def at(self, setting: Setting, figures: Sequence[Figure] = (MEAN,)) -> Estimates:
        """Return the estimates, or else the reason why these draws cannot give them."""
        sample = self._sampler.weigh(setting)
        if self.mismatch or sample.reason:
            return Estimates(reason=self.mismatch or sample.reason)
        result = self._estimate(sample, figures)
        if not (result.reason and self.moment_match):
            return result
        if reason := self._sampler.matching_reason:
            return replace(result, reason=f"{result.reason}, and {reason}")
        self._sampler.matcher.restart()  # So that no setting depends on those before it.
        return replace(
            self._estimate(self._sampler.match(setting), figures), is_moment_matched=True
        )

    def _estimate(self, sample: ImportanceSample, figures: Sequence[Figure]) -> Estimates:
        weights, unvisited, reason = self._sampler.diagnose(sample)
        if reason:
            return Estimates(pareto_k=weights.pareto_k, ess=weights.ess, reason=reason)
        new_tables = self._sampler.new_tables(sample)
        share = unvisited.shares.sum() if unvisited else 0.0
        # Mass below a hundredth of one draw leaves a mean as it is, though perhaps not an sd.
        if set(figures) == {MEAN} and share * weights.ess <= 0.01:
            unvisited = None
        tables = self.tables | new_tables
        found = estimate_figures(self.quantities, tables, weights.values, figures, unvisited)
        reasons, of_weights = self.element_reasons, weights_reason(weights.values)
        if new_tables:
            reasons = reasons | check_tables(self.quantities, new_tables)
        reasons = {name: join_reasons(reasons[name], of_weights) for name in reasons}
        ratio = _log_mean_ratio(sample.log_ratios, share)
        return Estimates(found, reasons, weights.pareto_k, weights.ess, log_mean_ratio=ratio)


def estimate_figures(
    quantities: Quantities,
    tables: Mapping[str, Columns],
    weights: np.ndarray,
    figures: Sequence[Figure],
    unvisited: UnvisitedPoints | None = None,
) -> dict[str, Figures]:
    """Return the weighted figures of every column, allowing for any mass beyond the draws."""
    found = {}
    for name, table in tables.items():
        values, shares = np.empty((table.width, 0)), np.empty(0)
        if unvisited:
            values = quantities.at(name, unvisited.values, unvisited.positions).T
            shares = unvisited.shares
        parts = [
            weighted_figures(table.read(block), weights, figures, Beyond(values[block], shares))
            for block in table.slices(BLOCK_VALUES)
        ]
        found[name] = Figures(*map(np.hstack, zip(*parts, strict=True)))
    return found


def _log_mean_ratio(log_ratios: np.ndarray, unvisited_share: float) -> tuple[float, float]:
    ratios = np.exp(log_ratios - log_ratios.max())
    error = error_of_total(batch_sums(ratios / ratios.sum() - 1 / ratios.size))
    return float(np.log(ratios.mean()) + log_ratios.max()), float(np.hypot(error, unvisited_share))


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
