"""The draws as an importance sample of another posterior, and whether they can stand for it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymc_nefsens.analysis.estimators.columns import Columns
from pymc_nefsens.analysis.estimators.direct import directly_affected, recompute_deterministics
from pymc_nefsens.analysis.estimators.importance import UnvisitedPoints, Weights, smooth_weights
from pymc_nefsens.analysis.estimators.reweighting.distant_modes import DistantModes
from pymc_nefsens.analysis.estimators.reweighting.moment_matching import MomentMatcher, MovedDraws
from pymc_nefsens.analysis.estimators.reweighting.unvisited import UnvisitedMass
from pymc_nefsens.analysis.estimators.reweighting.widening import Widening
from pymc_nefsens.analysis.estimators.statistics import clean
from pymc_nefsens.analysis.perturbation import Perturbation, Setting
from pymc_nefsens.analysis.quantities import Quantities
from pymc_nefsens.analysis.verdicts import mixing_reasons
from pymc_nefsens.core.graph.variables import unknown_variables
from pymc_nefsens.core.reasons import Reason
from pymc_nefsens.core.values import Values, count_draws, spaced_positions

#: With more of the new posterior beyond the draws, no estimate is given. Less widens the error.
_LARGEST_ADDED_SHARE = 0.05
#: The scan beyond a bound is coarse, and finds only a small part of a narrow mode.
_LARGEST_UNREACHED_SHARE = 0.005


@dataclass
class ImportanceSample:
    """The log importance ratios of the draws under a setting, or a `reason` why there are none."""

    setting: Setting
    unmoved_ratios: np.ndarray
    reason: Reason = ""
    #: This is given only after the weights' own faults, which say more.
    distant_mode_reason: Reason = ""
    moved: MovedDraws | None = None
    is_matched: bool = False

    @property
    def log_ratios(self) -> np.ndarray:
        """Those of the moved draws, if they were moved."""
        return self.moved.log_ratios if self.moved else self.unmoved_ratios


class Diagnosis(NamedTuple):
    """A sample's smoothed weights, the mass that it does not reach, and why it cannot be used."""

    weights: Weights
    unvisited: UnvisitedPoints | None
    reason: Reason


class ImportanceSampler:
    """Weighs the draws of some quantities, and keeps what all settings share."""

    def __init__(self, quantities: Quantities, perturbation: Perturbation) -> None:
        self.quantities, self.perturbation, self.draws = quantities, perturbation, quantities.draws
        self.matcher = MomentMatcher(self.draws, perturbation)
        self._distant_modes = DistantModes(self.draws, perturbation)
        self._unvisited = UnvisitedMass(self.draws, perturbation)

    def weigh(self, setting: Setting, widen: bool = False) -> ImportanceSample:
        """Weigh the draws as they are or, if asked to `widen`, stretched to any moved bound."""
        ratios, reason = self.perturbation.log_ratio(self.draws, setting)
        if not reason:
            return ImportanceSample(
                setting, ratios, "", self._distant_modes.reason(setting, ratios)
            )
        if not widen:
            return ImportanceSample(setting, ratios, reason)
        widening = Widening(self.draws, self.perturbation, setting, ratios)
        if not widening.is_possible or (widening.is_moved and self._unknown_reason):
            return ImportanceSample(setting, ratios, reason)
        if widening.unreached_share() > _LARGEST_UNREACHED_SHARE:
            reason = "the posterior has mass beyond the present bound that no draw reaches"
            return ImportanceSample(setting, ratios, reason)
        return ImportanceSample(
            setting, ratios, moved=widening.moved if widening.is_moved else None
        )

    @property
    def matching_reason(self) -> Reason:
        """Why `match` cannot be used."""
        return self.matcher.reason or self._unknown_reason

    def match(self, setting: Setting) -> ImportanceSample:
        """Weigh the draws after moment matching."""
        sample = self.weigh(setting)
        if not sample.reason:
            sample.moved, sample.is_matched = self.matcher.match(setting), True
        return sample

    @cached_property
    def _unknown_reason(self) -> Reason:
        """Name a quantity that depends on a variable which the model cannot compute."""
        draws, quantities = self.draws, self.quantities
        unknown = unknown_variables(draws.model, draws.posterior.data_vars)
        if not unknown:
            return ""
        positions = spaced_positions(draws.size, 256)
        for name in (n for n in quantities.names if n in unknown or n in quantities.functions):
            # Unknown variables take their values from the draws at the given positions.
            one, other = (
                quantities.at(name, draws.at(positions), p) for p in (positions, positions[::-1])
            )
            if not np.allclose(one, other, rtol=1e-9, atol=0, equal_nan=True):
                return f"the model cannot compute {name} at other draws. Derive it in quantities="
        return ""

    def diagnose(self, sample: ImportanceSample) -> Diagnosis:
        """Check the weights, and look for mass in tails or modes without draws."""
        weights = smooth_weights(sample.log_ratios)
        if reason := weights.reason or sample.distant_mode_reason:
            return Diagnosis(weights, None, reason)
        moved = sample.moved if sample.is_matched else None
        if moved and (reason := self.matcher.poor_match_reason(weights.ess)):
            return Diagnosis(weights, None, reason)
        unvisited = self._unvisited.points(sample.setting, sample.unmoved_ratios, moved)
        if unvisited and (share := unvisited.shares.sum()) > _LARGEST_ADDED_SHARE:
            return Diagnosis(weights, None, unvisited_reason(share))
        if self.draws.missed_share is not None:
            share = self.draws.missed_share(self.perturbation.changed_model(sample.setting))
            # Another mode may lie any distance away, so a share matters unless chance explains it.
            if share > max(1e-3, 10 / self.draws.size):
                reason = f"about {100 * share:.3g}% of that posterior lies in modes with no draws"
                return Diagnosis(weights, None, reason)
        return Diagnosis(weights, unvisited, "")

    def new_tables(self, sample: ImportanceSample) -> dict[str, Columns]:
        """Return the quantities whose draws have moved, or that a parameter enters directly."""
        quantities, perturbation, setting = self.quantities, self.perturbation, sample.setting
        if sample.moved:
            positions = np.arange(self.draws.size)
            return self.tables_at(setting, sample.moved.values, positions, self.draws.chains)
        changed = [name for name in setting if setting[name] != perturbation.present[name]]
        if not (names := directly_affected(quantities, perturbation, changed)):
            return {}
        chunks = (
            (positions, recompute_deterministics(perturbation, chunk, setting))
            for positions, chunk in quantities.chunks()
        )
        return quantities.tabulate(names, chunks)

    def tables_at(
        self, setting: Setting, values: Values, positions: np.ndarray, chains: int = 1
    ) -> dict[str, Columns]:
        """Compute every quantity at other values, which came from the draws at `positions`."""
        values = {**values, **self.perturbation.deterministics(values, setting)}
        shape = chains, count_draws(values) // chains, -1
        return {
            name: Columns.of(self.quantities.at(name, values, positions).reshape(shape))
            for name in self.quantities.names
        }


def weights_reason(weights: np.ndarray) -> Reason:
    """Say why weights mixed badly. They follow variables that need not be among the quantities."""
    series = weights[None].copy()
    clean(series)
    return mixing_reasons(series).item()


def unvisited_reason(share: float) -> Reason:
    """Return the reason for a posterior that reaches beyond the draws."""
    percent = f"{share:.0%}" if share > 0.01 else f"{100 * share:.1g}%"
    return f"as much as {percent} of that posterior may lie where there are no draws"
