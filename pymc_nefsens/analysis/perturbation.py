"""The seam between a way to change a model and the estimators of what that change does."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pymc as pm
from pytensor.graph import Variable

from pymc_nefsens.analysis.estimators.boundary import BoundaryTerms
from pymc_nefsens.analysis.estimators.columns import Columns
from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.graph.factors import log_factor
from pymc_nefsens.core.graph.printing import describe_distribution
from pymc_nefsens.core.reasons import Reason
from pymc_nefsens.core.values import Values

#: New values for some of a perturbation's parameters, by name: numbers, or whole distributions.
type Setting = Mapping[str, float | Variable]


class InvalidSettingError(ValueError):
    """A value lies outside what the distribution allows."""


class Scores(Columns):
    """A table of scores, with one column for each of `width` parameters.

    `with_bounds` are the columns of parameters that move a bound of the support. Their scores
    include the boundary term of the widest window.
    """

    def __init__(self, draws: Draws, width: int, with_bounds: Sequence[int] = ()) -> None:
        super().__init__(draws.chains, draws.length, width)
        self.boundary = BoundaryTerms(draws, with_bounds)


class MovedBound(NamedTuple):
    """The lower (`side` -1) or upper (1) bound of a variable's prior, as it was and as it is set.

    Both arrays broadcast against the variable's values.
    """

    variable: str
    side: int
    old: np.ndarray
    new: np.ndarray


class Perturbation(ABC):
    """A way to change a model, controlled by one or more named parameters.

    The covariance estimator, the reweighter and the search see nothing else of it. A new kind
    implements the abstract methods. The others suit a change that keeps the support of the
    posterior and enters no Deterministic.
    """

    def __init__(self, model: pm.Model, present: Setting) -> None:
        #: The model as it was sampled, and the value that each parameter has in it.
        self.model, self.present = model, present
        self.names = list(present)

    @abstractmethod
    def scores(self, draws: Draws) -> Scores:
        """Return the derivative of each draw's log-density with respect to each parameter."""

    @abstractmethod
    def steps(self, draws: Draws, names: Sequence[str]) -> dict[str, float]:
        """Return the change in each named parameter that counts as one step, or else NaN."""

    @abstractmethod
    def variables(self, setting: Setting) -> Collection[str]:
        """Return the free variables in the factors that a setting changes."""

    @abstractmethod
    def log_factors(self, values: Values, setting: Setting) -> dict[str, np.ndarray]:
        """Return the new log-density of each factor that a setting changes, at any points."""

    @abstractmethod
    def changed_model(self, setting: Setting) -> pm.Model:
        """Return a copy of the model with the setting applied, which can be sampled."""

    def log_ratio(self, draws: Draws, setting: Setting) -> tuple[np.ndarray, Reason]:
        """Return each draw's log importance ratio, by chain, and any reason not to use them.

        Raises `InvalidSettingError` if the setting gives no valid model.
        """
        ratios = np.zeros(draws.size)
        for positions, values in draws.blocks(self.variables(setting)):
            for name, new in self.log_factors(values, setting).items():
                ratios[positions] += new - log_factor(self.model, name, values)
        return ratios.reshape(draws.shape), ""

    def widened_bounds(self, values: Values, setting: Setting) -> list[MovedBound]:
        """Return the bounds that a setting moves outward, if only they make the support grow."""
        return []

    def is_monotone(self, name: str) -> bool:
        """Tell whether a parameter is known to pull one way only, however far it goes."""
        return False

    def variable(self, name: str) -> str | None:
        """Return the variable whose prior a parameter belongs to, if there is just one."""
        return None

    def has_derivative(self, name: str) -> bool:
        """Tell whether a parameter has scores and a step. One without can still be set."""
        return True

    def keeps_normalization(self, draws: Draws, setting: Setting) -> bool:
        """Tell whether the mean importance ratio is known to be a ratio of marginal likelihoods."""
        return False

    def labeled_variable(self, name: str) -> str | None:
        """Return the variable of which a parameter affects just one element, if there is one.

        Such a parameter means something only if that variable's labels are reliable.
        """
        return None

    def entered_deterministics(self, name: str) -> dict[str, bool]:
        """Return the Deterministics that a parameter enters directly, and whether each can jump."""
        return {}

    def deterministics(self, values: Values, setting: Setting) -> dict[str, np.ndarray]:
        """Compute again the Deterministics that the parameters of a setting enter directly."""
        return {}


def describe(setting: Setting) -> str:
    """Write a setting as the user would."""
    return ", ".join(
        f"{name} ~ {describe_distribution(value)}"
        if isinstance(value, Variable)
        else f"{name}={value:.6g}"
        for name, value in setting.items()
    )
