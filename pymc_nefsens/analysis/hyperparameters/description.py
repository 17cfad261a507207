"""What discovery learns about a model. None of it depends on the values of a `pm.Data`."""

import traceback
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pymc as pm
from pytensor.graph import Apply, Variable

from pymc_nefsens.core.compat.pymc.arguments import Argument
from pymc_nefsens.core.graph.distribution import Kind
from pymc_nefsens.core.graph.evaluation import DrawFunction, compile_over_draws
from pymc_nefsens.core.graph.factors import Factor
from pymc_nefsens.core.graph.traversal import upstream
from pymc_nefsens.core.reasons import Reason
from pymc_nefsens.core.values import Values


@dataclass(eq=False)
class Hyperparameter:
    """A number or an array that the user typed, and could have set differently."""

    name: str
    #: Evaluates to the number, in the shape that it was typed in.
    given: Variable
    #: Takes the number's place in copies of the model's graphs.
    placeholder: Variable
    kind: Kind = Kind.REAL
    #: The arguments that it fills. If there are none, `given` is replaced wherever it occurs.
    arguments: list[Argument] = field(default_factory=list)
    #: The variable whose prior it was given to, if there is just one.
    variable: str | None = None
    #: Whether the placeholder is broadcast, so that each element of that prior has its own copy.
    is_broadcast: bool = False
    #: The Deterministics that it enters directly, as graphs of placeholders.
    deterministics: dict[str, Variable] = field(default_factory=dict)
    #: The Potential that it multiplies, if it is the weight of one and so occurs in no graph.
    potential: str | None = None
    #: Why it is varied only if the user names it.
    not_by_default: Reason = ""
    #: Why it has no derivative.
    no_derivative: Reason = ""
    #: False if, for that same reason, not even the density can be evaluated at other values.
    is_settable: bool = True

    def enters(self, argument: Argument, random: Collection[Variable]) -> bool:
        """Tell whether an argument depends on this, other than through `random` variables."""
        if self.arguments:
            return argument in self.arguments
        return self.given in upstream([argument.given], random)


#: A value for the placeholder of each hyperparameter.
type Numbers = Mapping[Hyperparameter, np.ndarray]


class Boundary(NamedTuple):
    """A bound of a prior. Its graphs have the variable's axes, and then any of a mixture's."""

    #: How far the variable lies inside the bound.
    distance: Variable
    #: The share of the prior's density that ends at the bound.
    share: Variable
    #: That share's density at the bound, over the prior's density at the variable.
    ratio: Variable
    hyperparameters: list[Hyperparameter]


class Singularity(NamedTuple):
    """A condition on the current values, under which some hyperparameters have no derivative."""

    condition: Variable
    hyperparameters: list[Hyperparameter]
    no_derivative: Reason


@dataclass
class Edges:
    """The ends of a factor's support, and the jumps within it, that hyperparameters move."""

    #: Each bound that is an argument, as a graph of placeholders.
    bounds: list[tuple[Kind, Variable]] = field(default_factory=list)
    #: The hyperparameters that may move some other edge, in a direction that is not known.
    may_widen: set[Hyperparameter] = field(default_factory=set)
    #: The bounds that add a boundary term to the score.
    boundaries: list[Boundary] = field(default_factory=list)
    #: The hyperparameters that enter the factor through bounds alone.
    only_bounds: set[Hyperparameter] = field(default_factory=set)
    singularities: list[Singularity] = field(default_factory=list)

    def boundaries_of(self, hyperparameter: Hyperparameter) -> list[Boundary]:
        """Return the boundaries that a hyperparameter moves."""
        return [b for b in self.boundaries if hyperparameter in b.hyperparameters]


@dataclass(eq=False)
class ParametrizedFactor(Factor):
    """A factor whose graphs have placeholders where the model has hyperparameters."""

    hyperparameters: list[Hyperparameter]
    #: Those hyperparameters, and any that the graphs need only for their shape.
    inputs: list[Hyperparameter]
    #: The distribution with placeholders, if this is a prior.
    prior: Variable | None
    #: The arguments in the model's own graph, and the inputs of the copy of each one's node.
    arguments: list[Argument]
    node_inputs: dict[Apply, list[Variable]]
    edges: Edges = field(default_factory=Edges)
    #: The gradient of the summed `logp` with respect to each hyperparameter that has one.
    gradients: dict[Hyperparameter, Variable] = field(default_factory=dict)

    @property
    def batch_ndim(self) -> int:
        """How many leading axes of a prior's variable run over independent elements."""
        return 0 if self.prior is None else self.prior.ndim - self.prior.owner.op.ndim_supp

    @property
    def parents(self) -> list[str]:
        """The free variables that it depends on, other than its own."""
        return [name for name in self.free if name != self.name]

    def compile(
        self, model: pm.Model, graphs: Sequence[Variable], extra: Sequence[Variable] = ()
    ) -> DrawFunction:
        """Compile graphs of its placeholders into `function(values, numbers, *extra)`."""
        placeholders = [hyperparameter.placeholder for hyperparameter in self.inputs]
        compiled = compile_over_draws(model, graphs, [*placeholders, *extra])

        def function(values: Values, numbers: Numbers, *rest: np.ndarray) -> list[np.ndarray]:
            return compiled(values, *(numbers[h] for h in self.inputs), *rest)

        return function


@dataclass(eq=False)
class ModelDescription:
    """The hyperparameters of a model, and the factors that they enter."""

    #: The arguments of each random variable's distribution, by the variable's name.
    arguments: dict[str, list[Argument]]
    hyperparameters: dict[str, Hyperparameter] = field(default_factory=dict)
    #: The numbers that no placeholder can stand for, by name.
    cannot_vary: dict[str, Reason] = field(default_factory=dict)
    factors: list[ParametrizedFactor] = field(default_factory=list)

    def add(self, hyperparameter: Hyperparameter) -> None:
        """Register a hyperparameter under its name."""
        self.hyperparameters[hyperparameter.name] = hyperparameter

    def all_arguments(self) -> list[Argument]:
        """Return the arguments of every prior and likelihood."""
        return [argument for listed in self.arguments.values() for argument in listed]

    def factors_of(self, hyperparameters: Collection[Hyperparameter]) -> list[ParametrizedFactor]:
        """Return the factors that any of the hyperparameters enters."""
        return [f for f in self.factors if any(h in hyperparameters for h in f.hyperparameters)]

    def replaced_everywhere(self) -> list[Hyperparameter]:
        """Return the hyperparameters that are not tied to an argument, such as shared data."""
        return [h for h in self.hyperparameters.values() if not h.arguments]


class UnsupportedGraphError(Exception):
    """A graph cannot be rebuilt with placeholders, or differentiated with respect to them."""


@contextmanager
def may_be_unsupported() -> Iterator[None]:
    """Surround one call in which PyMC, PyTensor or a user's op may reject a graph.

    Our code on the way there does so only by `NotImplementedError`. Its other errors are faults.
    """
    try:
        yield
    except NotImplementedError as error:
        raise UnsupportedGraphError(str(error)) from error
    except (TypeError, ValueError, IndexError) as error:
        *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
        if innermost.f_globals.get("__name__", "").startswith("pymc_nefsens.core."):
            raise
        raise UnsupportedGraphError(str(error)) from error
