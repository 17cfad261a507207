"""Name the entries of a model's hyperparameters, and look up those that the user asks for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
from pytensor.graph import Variable

from pymc_nefsens.analysis.hyperparameters.description import (
    Hyperparameter,
    ModelDescription,
    ParametrizedFactor,
)
from pymc_nefsens.analysis.hyperparameters.discovery.find import NAME_IT, broadcast_shape
from pymc_nefsens.analysis.hyperparameters.discovery.literals import MAKE_IT_DATA
from pymc_nefsens.analysis.hyperparameters.discovery.natural_edges import natural_edges
from pymc_nefsens.analysis.hyperparameters.discovery.parametrize import describe_model
from pymc_nefsens.analysis.hyperparameters.discovery.potentials import is_constraint
from pymc_nefsens.core.compat.pymc.signatures import distribution_name
from pymc_nefsens.core.graph.cache import per_model
from pymc_nefsens.core.graph.dims import plain_model
from pymc_nefsens.core.graph.distribution import MATRICES, Kind
from pymc_nefsens.core.graph.evaluation import DrawFunction, compiled_per_model
from pymc_nefsens.core.graph.variables import free_shapes
from pymc_nefsens.core.names import arrays_named_by, element_names, unknown_name
from pymc_nefsens.core.reasons import Reason

# Arrays with more distinct entries than this are more likely data than choices.
_MOST_ENTRIES, _MOST_MATRIX_ENTRIES = 1000, 100


@dataclass(frozen=True, eq=False)
class Entry:
    """One number of a hyperparameter, which gets a row in the results.

    An array of equal numbers has a single entry, which moves them all.
    """

    name: str
    hyperparameter: Hyperparameter
    value: float
    #: The flat positions that it fills in the hyperparameter's placeholder.
    positions: np.ndarray
    no_derivative: Reason
    #: Whether this was split off a larger entry, to act on just one element of its variable.
    is_part: bool = False
    #: The flat position of that element, if the placeholder is a scalar that cannot single it out.
    element: int | None = None


def is_certain(hyperparameter: Hyperparameter, value: float) -> bool:
    """Tell whether a value is a probability of 0 or 1."""
    return hyperparameter.kind in (Kind.PROBABILITY, Kind.SIMPLEX) and value in (0, 1)


class Catalog:
    """The description of a model, with the current values of its hyperparameters.

    Any `pm.Data` among `names` is included whatever its shape or type.
    """

    def __init__(self, model: pm.Model, names: Sequence[str] = ()) -> None:
        for name in names:
            if not isinstance(name, str):
                raise TypeError(f"A hyperparameter is named by a string, not by {name!r}.")
        self.model = model = plain_model(model)
        self.description = description = describe_model(model, names)
        self.shapes = free_shapes(model)
        #: The value of each hyperparameter, in the shape that it was typed in.
        self.typed: dict[Hyperparameter, np.ndarray] = {}
        #: The same, in the shape of its placeholder.
        self.numbers: dict[Hyperparameter, np.ndarray] = {}
        typed_values = _typed_values(model, description)({})
        for h, [typed] in zip(description.hyperparameters.values(), typed_values, strict=True):
            typed = typed.astype(float)
            shape = broadcast_shape(h.arguments[0], model) if h.is_broadcast else typed.shape
            if h.kind is Kind.SIMPLEX and shape:
                # Equal weights may have been typed as one number, as in `pt.full(3, 1 / 3)`.
                typed = typed * np.ones(shape[-1])
                typed /= typed.sum(-1, keepdims=True)
            self.typed[h], self.numbers[h] = typed, np.broadcast_to(typed, shape)
        self._singular = self._find_singular()
        self._cached_names: dict[tuple, list[str]] = {}

    def defaults(self, elementwise: bool = False) -> tuple[list[Entry], dict[str, Reason]]:
        """Return what is varied unless the user chooses, and why each of the rest is not.

        The weights of Potentials are in neither, since they are not numbers in the model.
        """
        chosen, left_out = [], {}
        for h in (h for h in self.typed if not h.potential):
            if reason := h.no_derivative or h.not_by_default or self._why_too_large(h):
                left_out[h.name] = reason
                continue
            for entry in self.entries(h):
                if reason := entry.no_derivative or self._why_natural_edge(entry):
                    left_out[entry.name] = reason
                else:
                    chosen += self._split([entry]) if elementwise else [entry]
        return chosen, left_out | self.description.cannot_vary

    def defaults_to_set(self) -> tuple[list[Entry], dict[str, Reason]]:
        """Return the `defaults`, with whatever else has a range that reweighting can find."""
        chosen, left_out = self.defaults()
        for h in self.typed:
            if h.potential and h.is_settable:
                chosen += self.entries(h)
                if h.potential in left_out:
                    left_out[h.potential] = f"Only its weight is varied. {MAKE_IT_DATA}"
            elif h.potential:
                left_out[h.potential] = h.no_derivative
            elif self._may_have_range(h):
                for entry in self.entries(h):
                    is_inside = math.isfinite(entry.value) and not is_certain(h, entry.value)
                    if entry.no_derivative and is_inside:
                        left_out.pop(h.name, None)
                        left_out.pop(entry.name, None)
                        if reason := self._why_natural_edge(entry):
                            left_out[entry.name] = reason
                        else:
                            chosen.append(entry)
        for potential in filter(is_constraint, self.model.potentials):
            left_out[potential.name] = "It is a hard constraint, which has no weight."
        return chosen, left_out

    def _may_have_range(self, h: Hyperparameter) -> bool:
        """Tell whether it changes a density, and is not a count, which may set a shape."""
        factors, random = self.description.factors_of([h]), set(self.model.basic_RVs)
        counts = (a for f in factors for a in f.arguments if a.kind is Kind.STRUCTURE)
        is_left_out = not h.is_settable or h.not_by_default or self._why_too_large(h)
        return bool(factors) and not is_left_out and not any(h.enters(a, random) for a in counts)

    def lookup(self, name: str, elementwise: bool = False) -> list[Entry]:
        """Return what a name stands for: all the entries of a hyperparameter, or one of them."""
        hyperparameters = self.description.hyperparameters
        for array in arrays_named_by(name, hyperparameters):
            entries = self.entries(hyperparameters[array])
            if name == array:
                return self._split(entries) if elementwise else entries
            # An entry may be named by its position as well as by its coordinates.
            for by_position in (False, True):
                renamed = self.entries(hyperparameters[array], by_position)
                if matches := _matching(name, entries, renamed):
                    return self._split(matches[:1]) if elementwise else matches[:1]
                parts, renamed = self._split(entries), self._split(renamed, by_position)
                if matches := _matching(name, parts, renamed):
                    return matches
        if reason := self.description.cannot_vary.get(name):
            raise ValueError(f"{name!r} cannot be varied. {reason}")
        chosen, left_out = self.defaults_to_set()
        raise unknown_name("hyperparameter", name, [*(entry.name for entry in chosen), *left_out])

    def entries(self, hyperparameter: Hyperparameter, by_position: bool = False) -> list[Entry]:
        """Return the entries of a hyperparameter, named by coordinates or else `by_position`."""
        typed, number = self.typed[hyperparameter], self.numbers[hyperparameter]

        def entry(name: str, index: int, positions: np.ndarray) -> Entry:
            value = float(typed.flat[index])
            reason = self._why_no_derivative(hyperparameter, value)
            return Entry(name, hyperparameter, value, positions, reason)

        if typed.size == 0:
            return []
        if self.has_one_entry(hyperparameter):
            return [entry(hyperparameter.name, 0, np.arange(number.size))]
        # The typed number that fills each position, or -1 above the diagonal of a Cholesky factor.
        origins: np.ndarray = np.arange(typed.size).reshape(typed.shape)
        if hyperparameter.kind is Kind.SYMMETRIC:
            origins = np.minimum(origins, origins.swapaxes(-1, -2))
        elif hyperparameter.kind is Kind.TRIANGULAR:
            origins = np.where(np.tri(typed.shape[-1], dtype=bool) | (typed != 0), origins, -1)
        origins = np.broadcast_to(origins, number.shape).ravel()
        order = np.argsort(origins, kind="stable")
        indices, starts = np.unique(origins[order], return_index=True)
        names = self._names(hyperparameter, typed.shape, by_position)
        groups = zip(indices, np.split(order, starts[1:]), strict=True)
        return [entry(names[i], i, positions) for i, positions in groups if i >= 0]

    def has_one_entry(self, hyperparameter: Hyperparameter) -> bool:
        """Tell whether all its numbers are equal and can move together, as weights cannot."""
        typed = self.typed[hyperparameter]
        is_constrained = hyperparameter.kind in (*MATRICES, Kind.SIMPLEX) and typed.size > 1
        return not is_constrained and bool((typed == typed.flat[:1]).all())

    def _split(self, entries: Sequence[Entry], by_position: bool = False) -> list[Entry]:
        """Split entries by the elements of their variable, as far as the density allows."""
        return [part for entry in entries for part in self._parts(entry, by_position)]

    def _parts(self, entry: Entry, by_position: bool) -> list[Entry]:
        h = entry.hyperparameter
        shape, variable_shape = self.numbers[h].shape, self.shapes.get(h.variable or "")
        if h.kind in MATRICES:
            return [entry]
        if not shape and variable_shape and not h.is_broadcast and not h.no_derivative:
            # One scalar serves all elements, so only their separate densities tell them apart.
            [factor] = self.description.factors_of([h])
            if factor.batch_ndim:
                names = self._names(h, variable_shape[: factor.batch_ndim], by_position)
                return [
                    replace(entry, name=n, is_part=True, element=i) for i, n in enumerate(names)
                ]
        if shape != variable_shape:  # Trailing axes that only broadcast get no index in a name.
            while shape and shape[-1] == 1:
                shape = shape[:-1]
        names, is_part = self._names(h, shape, by_position), len(entry.positions) > 1
        return [
            replace(entry, name=names[i], positions=np.array([i]), is_part=is_part)
            for i in entry.positions
        ]

    def _names(self, h: Hyperparameter, shape: tuple[int, ...], by_position: bool) -> list[str]:
        """Name the elements by the coordinates of the `pm.Data`, or else of the variable."""
        key = h, shape, by_position
        if key not in self._cached_names:
            dims = self.model.named_vars_to_dims.get(h.name, ())
            variable_shape = self.shapes.get(h.variable or "")
            if len(dims) != len(shape) and variable_shape in (self.numbers[h].shape, shape):
                dims = self.model.named_vars_to_dims.get(h.variable, ())
            # Align the dimensions on the right, as broadcasting does.
            dims = ((None,) * len(shape) + tuple(dims))[len(dims) :]
            coords = [None if by_position else self.model.coords.get(dim) for dim in dims]
            axes = [
                labels if labels is not None and len(labels) == size else range(size)
                for labels, size in zip(coords, shape, strict=True)
            ]
            self._cached_names[key] = element_names(h.name, axes)
        return self._cached_names[key]

    def _find_singular(self) -> dict[Hyperparameter, Reason]:
        """Return the hyperparameters that sit at a singularity, with its reason."""
        reasons: dict[Hyperparameter, Reason] = {}
        for factor in self.description.factors:
            if singularities := factor.edges.singularities:
                conditions = _singular_conditions(self.model, factor)({}, self.numbers)
                for (_, affected, reason), holds in zip(singularities, conditions, strict=True):
                    reasons |= dict.fromkeys(affected if holds.any() else [], reason)
        return reasons

    def _why_no_derivative(self, hyperparameter: Hyperparameter, value: float) -> Reason:
        if is_certain(hyperparameter, value):
            return (
                f"It is a probability of {value:g}, so the draws never visit the values that a "
                "change would allow."
            )
        if math.isinf(value):
            return "It is infinite."
        return hyperparameter.no_derivative or self._singular.get(hyperparameter, "")

    def _why_natural_edge(self, entry: Entry) -> Reason:
        """Return the reason to leave out a bound that nobody chose, such as 0 for a scale."""
        h, value = entry.hyperparameter, entry.value
        if h.kind not in (Kind.LOWER, Kind.UPPER) or h.variable is None or value not in (0, 1):
            return ""
        # A Wald is given a shift of 0 unless the user asks for another.
        is_wald = any(distribution_name(argument.node.op) == "Wald" for argument in h.arguments)
        if (is_wald and value == 0) or natural_edges(self.model, h.variable).get(h.kind) == value:
            return f"It is a natural edge of {h.variable}. {NAME_IT}"
        return ""

    def _why_too_large(self, hyperparameter: Hyperparameter) -> Reason:
        size = self.typed[hyperparameter].size
        most = _MOST_MATRIX_ENTRIES if hyperparameter.kind in MATRICES else _MOST_ENTRIES
        if size <= most or self.has_one_entry(hyperparameter):
            return ""
        return f"It has {size:,} entries. Name it in hyperparameters= to vary each of them."


def _matching(name: str, entries: Sequence[Entry], renamed: Sequence[Entry]) -> list[Entry]:
    """Return the entries whose counterparts in `renamed` have this name."""
    return [entry for entry, other in zip(entries, renamed, strict=True) if other.name == name]


@compiled_per_model
def _typed_values(model: pm.Model, description: ModelDescription) -> list[Variable]:
    return [hyperparameter.given for hyperparameter in description.hyperparameters.values()]


@per_model
def _singular_conditions(model: pm.Model, factor: ParametrizedFactor) -> DrawFunction:
    return factor.compile(model, [s.condition for s in factor.edges.singularities])
