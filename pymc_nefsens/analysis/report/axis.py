"""The scale on which a hyperparameter is searched, and the values that are tried first."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from pymc_nefsens.analysis.perturbation import InvalidSettingError, Perturbation
from pymc_nefsens.core.draws import Draws

LINEAR, LOG, LOGIT = "linear", "log", "logit"

#: As factors of the value or of its odds, or else as numbers of steps.
_RUNGS = (2, 4, 10, 30, 100, 1000)
#: These are for a parameter whose effect may come and go, as that of a mixture's component does.
_CLOSE_RUNGS = (1.4, 2, 2.8, 4, 5.6, 8, 11, 16, 25, 40, 60, 100, 160, 250, 500, 1000)
#: A vague prior may have to change by many digits more before anything moves.
_FURTHER_RUNGS = 10.0 ** np.arange(4, 16)
_JUST_OUTSIDE = 1e-9


@dataclass(frozen=True)
class Axis:
    """Maps positions, with 0 for the `present` value, to values of a parameter."""

    present: float
    scale: str
    #: The unit of a linear scale.
    step: float = 1.0
    #: Values that must be tried, since the posterior may react only close to them.
    landmarks: Sequence[float] = ()
    #: Whether only whole numbers differ, as for the bound of a discrete prior.
    is_whole: bool = False
    is_monotone: bool = True

    @classmethod
    def of(cls, perturbation: Perturbation, draws: Draws, name: str) -> Self:
        """Use a log scale if the value must stay positive, and a logit scale if below 1 too."""
        present = perturbation.present[name]

        def allows(value: float) -> bool:
            try:
                return bool(np.isfinite(perturbation.log_ratio(draws, {name: value})[0]).any())
            except InvalidSettingError:
                return False

        landmarks, is_monotone = (
            _landmarks(perturbation, draws, name),
            perturbation.is_monotone(name),
        )
        is_discrete = perturbation.variable(name) in draws.density.discrete
        if is_discrete and present % 1 == 0 and not perturbation.has_derivative(name):
            return cls(present, LINEAR, max(1.0, abs(present) // 4), landmarks, is_whole=True)
        if present > 0 and not allows(-_JUST_OUTSIDE * present):
            is_probability = present < 1 and not allows(1 + _JUST_OUTSIDE)
            return cls(
                present,
                LOGIT if is_probability else LOG,
                landmarks=landmarks,
                is_monotone=is_monotone,
            )
        step = perturbation.steps(draws, [name])[name] if perturbation.has_derivative(name) else 0
        step = step if 0 < step < np.inf else abs(present) / 2 or 1.0
        return cls(present, LINEAR, float(f"{step:.1g}"), landmarks, is_monotone=is_monotone)

    def value(self, position: float) -> float:
        """Return the parameter's value at a position."""
        if self.scale == LINEAR:
            value = self.present + self.step * position
            return float(round(value)) if self.is_whole else value
        if self.scale == LOG:
            return float(f"{self.present * np.exp(position):.14g}")
        return float(special.expit(special.logit(self.present) + position))

    def position(self, value: float) -> float:
        """Return the position of a value, or NaN if it is off the scale."""
        if self.scale == LINEAR:
            return (value - self.present) / self.step
        link = np.log if self.scale == LOG else special.logit
        with np.errstate(all="ignore"):
            return float(link(value) - link(self.present))

    def landmark_distances(self, side: int) -> list[float]:
        """Return how far the landmarks on one side are."""
        distances = (side * self.position(value) for value in self.landmarks)
        return [distance for distance in distances if 0 < distance < np.inf]

    def rungs(self, side: int) -> tuple[list[float], list[float]]:
        """Return the distances to try on one side: always, and if the posterior still changes."""
        rungs = _RUNGS if self.is_monotone else _CLOSE_RUNGS
        usual, further = np.array([0.5, 1, *rungs]), _FURTHER_RUNGS
        if self.scale != LINEAR:
            usual, further = np.log(rungs), np.log(further)
        landmarks = self.landmark_distances(side)
        last, every = max([usual[-1], *landmarks]), sorted({*usual, *further, *landmarks})
        return [r for r in every if r <= last], [r for r in every if r > last]


def _landmarks(perturbation: Perturbation, draws: Draws, name: str) -> list[float]:
    """Return the middle and the extremes of the draws of the variable that a prior is for.

    A bound does nothing until it reaches them, and nor may the centre of a narrow component.
    """
    if (variable := perturbation.variable(name)) is None or variable not in draws.free:
        return []
    size = draws.posterior[variable][0, 0].size
    thinned = draws.thin([variable], max(draws.chains, 100_000 // size))[variable]
    return np.quantile(thinned.astype(float), [0, 0.5, 1]).tolist()
