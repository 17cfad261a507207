"""The perturbation of `nef.reweight`, whose settings may mix numbers and whole priors."""

from collections.abc import Collection, Sequence
from graphlib import CycleError
from typing import NamedTuple

import numpy as np
import pymc as pm
from pytensor.graph import Variable, ancestors

from pymc_nefsens.analysis import verdicts
from pymc_nefsens.analysis.hyperparameters.perturbation import HyperparameterPerturbation
from pymc_nefsens.analysis.hyperparameters.selection import select_to_set
from pymc_nefsens.analysis.other_priors.normalization import are_normalized
from pymc_nefsens.analysis.other_priors.prior import NewPrior
from pymc_nefsens.analysis.perturbation import Perturbation, Scores, Setting
from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.graph.copying import definition_order, replace_priors
from pymc_nefsens.core.graph.factors import factor_inputs, log_factor
from pymc_nefsens.core.reasons import Reason
from pymc_nefsens.core.values import Values, spaced_positions

_TIED_TO_LABELS = "the new prior tells apart components that have no labels until after sampling"


class _Parts(NamedTuple):
    """A setting's numbers with their perturbation, and its priors in the model that those give."""

    numbers: Setting
    perturbation: HyperparameterPerturbation
    priors: list[NewPrior]


class OtherPriors(Perturbation):
    """Applies the given settings, which it checks at once. They need not set the same things."""

    def __init__(self, draws: Draws, settings: Sequence[Setting]) -> None:
        self.draws, self.model = draws, draws.model
        self._numeric: dict[tuple[str, ...], HyperparameterPerturbation] = {}
        self._parts: dict[tuple, _Parts] = {}
        present: dict[str, float | Variable] = {}
        for parts in map(self._split, settings):
            present |= parts.perturbation.present
            present |= {prior.name: self.model[prior.name] for prior in parts.priors}
        super().__init__(draws.model, present)

    def scores(self, draws: Draws) -> Scores:
        raise NotImplementedError("A change of family has no derivative.")

    def steps(self, draws: Draws, names: Sequence[str]) -> dict[str, float]:
        return dict.fromkeys(names, np.nan)

    def has_derivative(self, name: str) -> bool:
        return False

    def variables(self, setting: Setting) -> Collection[str]:
        numbers, perturbation, priors = self._split(setting)
        names = set(perturbation.variables(numbers))
        for prior in priors:
            names |= {*prior.variables, *factor_inputs(self.model)[prior.free]}
        return names

    def log_factors(self, values: Values, setting: Setting) -> dict[str, np.ndarray]:
        numbers, perturbation, priors = self._split(setting)
        replaced = {prior.free: prior.log_density(values) for prior in priors}
        return perturbation.log_factors(values, numbers) | replaced

    def changed_model(self, setting: Setting) -> pm.Model:
        numbers, perturbation, priors = self._split(setting)
        if not priors:
            return perturbation.changed_model(numbers)
        return replace_priors(priors[0].model, {p.free: p.replacement() for p in priors})

    def log_ratio(self, draws: Draws, setting: Setting) -> tuple[np.ndarray, Reason]:
        numbers, perturbation, priors = self._split(setting)
        ratios, reason = perturbation.log_ratio(draws, numbers)
        if reason or not priors:
            return ratios, reason
        if wider := [prior.name for prior in priors if prior.is_wider]:
            return ratios, f"the support of {wider[0]!r} grows to where no draw is"
        if self._depends_on_labels(setting):
            return ratios, _TIED_TO_LABELS
        ratios = ratios.flatten()
        for positions, values in draws.blocks(self.variables(setting)):
            for prior in priors:
                old, new = log_factor(prior.model, prior.free, values), prior.log_density(values)
                if not np.isfinite(old).all() or np.isposinf(new).any():
                    return ratios.reshape(draws.shape), verdicts.edge_reason(draws, "density")
                ratios[positions] += new - old
        return ratios.reshape(draws.shape), ""

    def keeps_normalization(self, draws: Draws, setting: Setting) -> bool:
        if draws.caveat:  # The program that was sampled may have truncated any prior.
            return False
        changed = self.log_factors(draws.test_points, setting)
        new = [prior.distribution for prior in self._split(setting).priors]
        return are_normalized(self.model, changed, new) and not self._depends_on_labels(setting)

    def entered_deterministics(self, name: str) -> dict[str, bool]:
        owner = next((p for p in self._numeric.values() if name in p.present), None)
        return owner.entered_deterministics(name) if owner else {}

    def deterministics(self, values: Values, setting: Setting) -> dict[str, np.ndarray]:
        numbers, perturbation, _ = self._split(setting)
        return perturbation.deterministics(values, numbers)

    def _depends_on_labels(self, setting: Setting) -> bool:
        """Tell whether the new priors change when the components of a mixture swap places."""
        values = self.draws.at(spaced_positions(self.draws.size, 64))
        swapped = self.draws.labeling.undo(values, np.random.default_rng(0))
        if swapped is values:
            return False
        before, after = (sum(self.log_factors(v, setting).values()) for v in (values, swapped))
        return not np.allclose(before, after, equal_nan=True)

    def _split(self, setting: Setting) -> _Parts:
        if (key := tuple(setting.items())) in self._parts:
            return self._parts[key]
        numbers = {name: x for name, x in setting.items() if not isinstance(x, Variable)}
        if (names := tuple(numbers)) not in self._numeric:
            self._numeric[names] = select_to_set(self.model, names)
        perturbation, priors = self._numeric[names], []
        if len(numbers) < len(setting):
            model = perturbation.changed_model(numbers) if numbers else self.model
            priors = [NewPrior(model, self.draws, n, x) for n, x in key if n not in numbers]
            _require_compatible(model, perturbation, priors)
        self._parts[key] = _Parts(numbers, perturbation, priors)
        return self._parts[key]


def _require_compatible(
    model: pm.Model, numbers: HyperparameterPerturbation, priors: Sequence[NewPrior]
) -> None:
    """Refuse parts of a setting that undo each other, or that depend on each other in a circle."""
    names: dict[str, str] = {}
    for prior in priors:
        if (other := names.setdefault(prior.free, prior.name)) != prior.name:
            raise ValueError(f"{other!r} and {prior.name!r} both set the prior of {prior.free!r}.")
    for name, entry in numbers.entries.items():
        hyperparameter = entry.hyperparameter
        factors = {factor.name for factor in numbers.description.factors_of([hyperparameter])}
        is_used_elsewhere = hyperparameter.deterministics or any(
            hyperparameter.name == v.name for p in priors for v in ancestors([p.distribution])
        )
        if factors and factors <= set(names) and not is_used_elsewhere:
            raise ValueError(f"{name!r} belongs to a prior that the same setting replaces.")
    try:
        definition_order(model, {prior.free: prior.distribution for prior in priors})
    except CycleError as error:
        circle = " -> ".join(map(repr, error.args[1]))
        raise ValueError(
            f"A new prior depends on its own variable, in a cycle: {circle}."
        ) from None
