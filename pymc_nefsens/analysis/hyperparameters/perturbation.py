"""The perturbation whose parameters are entries of a model's hyperparameters."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from pymc_nefsens.analysis import verdicts
from pymc_nefsens.analysis.hyperparameters.density import log_density, require_in_support
from pymc_nefsens.analysis.hyperparameters.description import (
    Hyperparameter,
    ModelDescription,
    Numbers,
    ParametrizedFactor,
)
from pymc_nefsens.analysis.hyperparameters.discovery.potentials import add_weight
from pymc_nefsens.analysis.hyperparameters.discovery.smoothness import has_moving_edge
from pymc_nefsens.analysis.hyperparameters.exact_information import natural_power
from pymc_nefsens.analysis.hyperparameters.naming import Catalog, Entry, is_certain
from pymc_nefsens.analysis.hyperparameters.priors.overlap import Overlaps
from pymc_nefsens.analysis.hyperparameters.scores import score_table
from pymc_nefsens.analysis.hyperparameters.simplex import complete_weights
from pymc_nefsens.analysis.hyperparameters.steps import default_steps
from pymc_nefsens.analysis.perturbation import (
    InvalidSettingError,
    MovedBound,
    Perturbation,
    Scores,
    Setting,
    describe,
)
from pymc_nefsens.core.compat.pymc.signatures import distribution_name
from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.graph.cache import per_model
from pymc_nefsens.core.graph.copying import changed_model
from pymc_nefsens.core.graph.distribution import BOUNDS, Kind
from pymc_nefsens.core.graph.evaluation import DrawFunction, compile_over_draws
from pymc_nefsens.core.graph.variables import free_inputs
from pymc_nefsens.core.reasons import Reason
from pymc_nefsens.core.values import Values


class HyperparameterPerturbation(Perturbation):
    """Changes the values of some entries of a model's hyperparameters."""

    def __init__(self, catalog: Catalog, entries: Sequence[Entry]) -> None:
        super().__init__(catalog.model, {entry.name: entry.value for entry in entries})
        self.catalog, self.description = catalog, catalog.description
        self.entries = {entry.name: entry for entry in entries}
        self._present_densities: dict[tuple[Draws, ParametrizedFactor], np.ndarray] = {}
        self._overlaps: dict[Draws, Overlaps] = {}

    def scores(self, draws: Draws) -> Scores:
        return score_table(draws, self.catalog, list(self.entries.values()))

    def steps(self, draws: Draws, names: Sequence[str]) -> dict[str, float]:
        return default_steps(draws, self.catalog, [self.entries[name] for name in names])

    def overlap(self, draws: Draws, name: str, value: float) -> float:
        """Return the Bhattacharyya coefficient of the present prior and that with `name=value`.

        It is that of one element, as a step is, and NaN for a number that enters no prior.
        """
        if draws not in self._overlaps:
            self._overlaps[draws] = Overlaps(draws, self.catalog)
        changes = self.changed_numbers({name: value})
        return self._overlaps[draws].coefficient(self.entries[name], value, changes)

    def read_steps(self, steps: Mapping[str, float] | None) -> dict[str, float]:
        """Check a user's `steps=`, and return the step of each entry that it covers."""
        if steps is not None and not isinstance(steps, Mapping):
            raise TypeError(
                f"steps must map hyperparameters' names to numbers, but it is {steps!r}."
            )
        by_entry: dict[str, float] = {}
        # Longer names come later, so that a step for one entry overrides that for its array.
        for name, step in sorted((steps or {}).items(), key=lambda item: len(str(item[0]))):
            if isinstance(step, bool) or not isinstance(step, Real) or not 0 < step < np.inf:
                raise ValueError(
                    f"The step of {name!r} must be a positive number, but it is {step!r}."
                )
            covered = [*self.catalog.lookup(name), *self.catalog.lookup(name, elementwise=True)]
            by_entry |= {entry.name: float(step) for entry in covered if entry.name in self.entries}
        return by_entry

    def variables(self, setting: Setting) -> set[str]:
        factors = self.description.factors_of(self.changed_numbers(setting))
        return {name for factor in factors for name in factor.free}

    def log_factors(self, values: Values, setting: Setting) -> dict[str, np.ndarray]:
        changes = self.changed_numbers(setting)
        numbers, factors = self.catalog.numbers | changes, self.description.factors_of(changes)
        return {factor.name: log_density(self.model, factor, values, numbers) for factor in factors}

    def changed_model(self, setting: Setting) -> pm.Model:
        variables, arguments, weights = {}, {}, {}
        for hyperparameter, number in self.changed_numbers(setting).items():
            if hyperparameter.given in self.model.data_vars:
                new = pytensor.shared(number, hyperparameter.given.name, shape=number.shape)
            else:
                new = pt.constant(number, dtype="float64")
            if hyperparameter.potential:
                weights[hyperparameter.potential] = float(number)
            elif hyperparameter.arguments:
                arguments.update(dict.fromkeys(hyperparameter.arguments, new))
            else:
                variables[hyperparameter.given] = new
        model = changed_model(self.model, variables, arguments)
        for potential, weight in weights.items():
            add_weight(model, potential, weight)
        return model

    def log_ratio(self, draws: Draws, setting: Setting) -> tuple[np.ndarray, Reason]:
        changes, ratios = self.changed_numbers(setting), np.zeros(draws.shape)
        # The variables whose support may grow. It does where a probability leaves 0 or 1.
        moved = [self.entries[name] for name in setting if setting[name] != self.present[name]]
        certain = [entry for entry in moved if is_certain(entry.hyperparameter, entry.value)]
        widened = [entry.hyperparameter.variable or entry.name for entry in certain]
        for factor in self.description.factors_of(changes):
            new, bound_widens = self._log_density(draws, factor, changes)
            may_widen = not factor.edges.may_widen.isdisjoint(changes)
            # A moved edge may be valid and still rule out every draw.
            if not (np.isfinite(new).any() or factor.edges.bounds or may_widen):
                cause = f"it leaves {factor.name!r} no finite density"
                raise InvalidSettingError(f"{describe(setting)} is not valid: {cause}.")
            if (draws, factor) not in self._present_densities:
                self._present_densities[draws, factor] = self._log_density(draws, factor, {})[0]
            old = self._present_densities[draws, factor]
            if not np.isfinite(old).all():
                return ratios, verdicts.edge_reason(draws, "density")
            ratios += np.where(np.isnan(new), -np.inf, new) - old
            if bound_widens or may_widen:
                widened.append(factor.name)
        if widened:
            return ratios, f"the support of {widened[0]!r} may grow to where no draw is"
        return ratios, ""

    def widened_bounds(self, values: Values, setting: Setting) -> list[MovedBound]:
        changes, widened = self.changed_numbers(setting), []
        entries = [self.entries[name] for name in setting]
        if any(is_certain(entry.hyperparameter, entry.value) for entry in entries):
            return []
        for factor in self.description.factors_of(changes):
            edges, bounds = factor.edges, self._moved_bounds(factor, values, changes)
            # The bound of a mixture's component, say, does not end the variable's support.
            nodes = {argument.node for argument in factor.arguments if argument.kind in BOUNDS}
            is_own = nodes == {self.model[factor.name].owner}
            is_plain = is_own and factor.prior is not None and Kind.ATOM not in dict(edges.bounds)
            if not edges.may_widen.isdisjoint(changes) or (bounds and not is_plain):
                return []
            for bound in bounds:
                padding = range(1, values[factor.name].ndim - bound.old.ndim + 1)
                old, new = (np.expand_dims(end, tuple(padding)) for end in (bound.old, bound.new))
                widened.append(bound._replace(old=old, new=new))
        return widened

    def has_derivative(self, name: str) -> bool:
        return not self.entries[name].no_derivative

    def is_monotone(self, name: str) -> bool:
        h = self.entries[name].hyperparameter
        if h.potential or h.kind in BOUNDS:
            return True
        # A natural parameter of an exponential family tilts the posterior along one direction.
        factors = self.description.factors_of([h])
        is_natural = (f.prior is not None and natural_power(self.model, f, h) for f in factors)
        return not h.deterministics and all(is_natural)

    def is_potential_weight(self, name: str) -> bool:
        """Tell whether an entry is the number that multiplies a Potential."""
        return self.entries[name].hyperparameter.potential is not None

    def variable(self, name: str) -> str | None:
        factors = self.description.factors_of([self.entries[name].hyperparameter])
        return factors[0].name if len(factors) == 1 and factors[0].prior is not None else None

    def labeled_variable(self, name: str) -> str | None:
        entry = self.entries[name]
        return entry.hyperparameter.variable if entry.is_part else None

    def entered_deterministics(self, name: str) -> dict[str, bool]:
        hyperparameter, free = self.entries[name].hyperparameter, set(self.model.free_RVs)
        return {
            deterministic: has_moving_edge([graph], hyperparameter.placeholder, free)
            for deterministic, graph in hyperparameter.deterministics.items()
        }

    def deterministics(self, values: Values, setting: Setting) -> dict[str, np.ndarray]:
        numbers = self.catalog.numbers | self.changed_numbers(setting)
        inputs = [numbers[h] for h in self.description.replaced_everywhere()]
        computed: dict[str, np.ndarray] = {}
        for hyperparameter in {self.entries[name].hyperparameter for name in setting}:
            if names := hyperparameter.deterministics:
                function = _compile_deterministics(self.model, self.description, hyperparameter)
                computed |= dict(zip(names, function(values, *inputs), strict=True))
        return computed

    def changed_numbers(self, setting: Setting) -> dict[Hyperparameter, np.ndarray]:
        """Return the new value of each placeholder that a setting changes.

        Weights that are set take their values, and the others share the rest in proportion.
        """
        by_hyperparameter: dict[Hyperparameter, dict[str, float]] = defaultdict(dict)
        for name, value in setting.items():
            by_hyperparameter[self.entries[name].hyperparameter][name] = value
        changes = {}
        for hyperparameter, part in by_hyperparameter.items():
            if all(value == self.present[name] for name, value in part.items()):
                continue
            new = np.array(self.catalog.numbers[hyperparameter])
            is_set = np.zeros(new.shape, bool)
            for name, value in part.items():
                positions = self.entries[name].positions
                new.flat[positions], is_set.flat[positions] = value, True
            if hyperparameter.kind is Kind.SIMPLEX:
                new = complete_weights(new, is_set, describe(part))
            if cause := _unchecked_violation(hyperparameter, new):
                raise InvalidSettingError(f"{describe(part)} is not valid: {cause}.")
            changes[hyperparameter] = new
        return changes

    def _log_density(
        self, draws: Draws, factor: ParametrizedFactor, changes: Numbers
    ) -> tuple[np.ndarray, bool]:
        """Return a factor's log-density by chain and draw, and whether a bound moved outwards.

        Without `changes`, this also checks that the draws lie in the factor's support.
        """
        old, new = self.catalog.numbers, {**self.catalog.numbers, **changes}
        result, widens = np.empty(draws.size), False
        for positions, values in draws.blocks(factor.free):
            result[positions] = logp = log_density(self.model, factor, values, new)
            if not changes:
                require_in_support(draws, factor, old, positions, values, logp)
            else:
                widens = widens or bool(self._moved_bounds(factor, values, changes))
        return result.reshape(draws.shape), widens

    def _moved_bounds(
        self, factor: ParametrizedFactor, values: Values, changes: Numbers
    ) -> list[MovedBound]:
        """Return the bounds of a factor that move outward. A point mass may do so either way."""
        if not factor.edges.bounds:
            return []
        function, numbers = _compile_bounds(self.model, factor), self.catalog.numbers
        ends = function(values, numbers), function(values, {**numbers, **changes})
        return [
            MovedBound(factor.name, side, old, new)
            for (kind, graph), old, new in zip(factor.edges.bounds, *ends, strict=True)
            # A fixed bound of the data leaves the support of the parameters as it is.
            if factor.name in factor.free or kind is Kind.ATOM or free_inputs(self.model, [graph])
            for side, other_kind in ((-1, Kind.UPPER), (1, Kind.LOWER))
            if kind is not other_kind and (side * new > side * old).any()
        ]


def _unchecked_violation(hyperparameter: Hyperparameter, number: np.ndarray) -> Reason:
    """Say why a value is not allowed, where the density would not show it."""
    if hyperparameter.potential and number < 0:
        return "the weight of a Potential cannot be negative"
    names = {(distribution_name(a.node.op), a.name) for a in hyperparameter.arguments}
    if ("LKJCholeskyCov", "eta") in names and (number <= 0).any():
        return "eta must be positive"
    return ""


@per_model
def _compile_bounds(model: pm.Model, factor: ParametrizedFactor) -> DrawFunction:
    return factor.compile(model, [bound for _, bound in factor.edges.bounds])


@per_model
def _compile_deterministics(
    model: pm.Model, description: ModelDescription, hyperparameter: Hyperparameter
) -> DrawFunction:
    placeholders = [h.placeholder for h in description.replaced_everywhere()]
    return compile_over_draws(model, list(hyperparameter.deterministics.values()), placeholders)
