"""A Deterministic as another scale for a free variable, as an sd is for a precision."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError, grad
from pytensor.graph import Variable, ancestors
from scipy import special

from pymc_nefsens.analysis.other_priors.support import Ends
from pymc_nefsens.core.graph.evaluation import DrawFunction, compile_over_draws
from pymc_nefsens.core.graph.patterns import is_noise
from pymc_nefsens.core.graph.variables import free_inputs, shapes_of

#: Positions along a domain, on which distances from its ends are logarithms.
_GRID = np.r_[-690, -300, -100, -50, np.linspace(-30, 30, 241), 50, 100, 300, 690]


def underlying_variable(model: pm.Model, name: str) -> str:
    """Return the one free variable that a Deterministic is computed from."""
    inputs = free_inputs(model, [model[name]])
    if len(inputs) != 1:
        source = ", ".join(map(repr, inputs)) or "no free variable"
        raise _not_one_to_one(name, f"it is computed from {source}")
    return inputs[0]


def _not_one_to_one(name: str, cause: str) -> ValueError:
    return ValueError(
        f"{name!r} cannot be given a prior, since it is not a one-to-one function of one free "
        f"variable, element by element: {cause}. Give a free variable the prior instead."
    )


class Scale:
    """Checks that the Deterministic `name` is smooth and monotonic in each element of `free`.

    `support` is that variable's, and `values` are some of its draws.
    """

    def __init__(
        self, model: pm.Model, name: str, free: str, support: Ends, values: np.ndarray
    ) -> None:
        self.name, self.free, self.shape = name, free, values.shape[1:]
        graph, rv = model[name], model[free]
        #: The derivative of each element with respect to the same element of the free variable.
        self.slope, self._function = self._differentiate(model, graph, rv, values)
        # The present prior may stop short, as Uniform(0, 100) does for an sd. A new one need not.
        lowest, highest = support.lower.min(), support.upper.max()
        lowers = dict.fromkeys([-np.inf, min(lowest, 0), lowest])
        uppers = dict.fromkeys([np.inf, max(highest, 1), highest])
        domains = ((lower, upper) for lower in lowers for upper in uppers)
        if not (domain := next((d for d in domains if self._is_monotonic(d, values)), None)):
            span = f"from {lowest:g} to {highest:g}"
            raise _not_one_to_one(
                name, f"it does not rise or fall throughout as {free!r} goes {span}"
            )
        #: The widest interval of the free variable on which it is one-to-one.
        self.domain = domain
        at_ends, nearby = self._at(np.array(domain))[0], self._at(_along(domain, _GRID[[0, -1]]))[0]
        self._images = np.where(np.isnan(at_ends), nearby, at_ends)
        #: The values that the Deterministic can take.
        self.range = Ends(*np.sort(self._images, axis=0)[:, None])

    def preimage(self, ends: Ends) -> Ends:
        """Find by bisection the values of the free variable that give these ends."""
        targets = np.concatenate([ends.lower[:1], ends.upper[:1]])
        sign = np.where(self._images[1] > self._images[0], 1, -1)
        low, high = np.full(targets.shape, _GRID[0]), np.full(targets.shape, _GRID[-1])
        for _ in range(64):
            middle = (low + high) / 2
            is_past = sign * self._at(_along(self.domain, middle))[0] > sign * targets
            low, high = np.where(is_past, low, middle), np.where(is_past, middle, high)
        found = _along(self.domain, low)
        found = np.where(sign * targets <= sign * self._images[0], self.domain[0], found)
        found = np.where(sign * targets >= sign * self._images[1], self.domain[1], found)
        return Ends(*np.sort(found, axis=0)[:, None])

    def _differentiate(
        self, model: pm.Model, graph: Variable, rv: Variable, values: np.ndarray
    ) -> tuple[Variable, DrawFunction]:
        name, free = self.name, self.free
        if not (graph.dtype.startswith("float") and rv.dtype.startswith("float")):
            raise _not_one_to_one(name, f"it or {free!r} is discrete")
        if (shape := shapes_of(model, graph)[0]) != self.shape:
            raise _not_one_to_one(name, f"its shape is {shape}, and that of {free!r} {self.shape}")
        if any(
            is_noise(v) for v in ancestors([graph], model.basic_RVs) if v not in model.basic_RVs
        ):
            raise _not_one_to_one(name, "it is random")
        weights = np.random.default_rng(0).uniform(1, 2, self.shape)
        try:
            slope, weighted = (
                grad(pt.sum(w * graph), rv, disconnected_inputs="ignore") for w in (1, weights)
            )
        except (NotImplementedError, NullTypeGradError):
            raise _not_one_to_one(name, "it has no derivative") from None
        # Only a diagonal Jacobian passes arbitrary weights through unchanged.
        with np.errstate(all="ignore"):
            plain, mixed = compile_over_draws(model, [slope, weighted])({free: values})
        if not np.allclose(weights * plain, mixed, rtol=1e-5, atol=0, equal_nan=True):
            raise _not_one_to_one(name, f"an element depends on other elements of {free!r}")
        return slope, compile_over_draws(model, [graph, slope])

    def _at(self, x: np.ndarray) -> list[np.ndarray]:
        """Return the values and slopes. A vector gives all elements the same value in turn."""
        x = np.multiply.outer(x, np.ones(self.shape)) if x.ndim == 1 else x
        with np.errstate(all="ignore"):
            return self._function({self.free: x})

    def _is_monotonic(self, domain: tuple[float, float], values: np.ndarray) -> bool:
        typical = np.median(self._at(values)[1], axis=0)
        grid = np.multiply.outer(_along(domain, _GRID[4:-4]), np.ones(self.shape))
        heights, slopes = self._at(np.sort(np.concatenate([grid, values]), axis=0))
        with np.errstate(all="ignore"):
            heights, slopes = heights * np.sign(typical), slopes / typical
            falls = np.diff(heights, axis=0) < -1e-9 * np.abs(heights[1:])
        # A slope may fade to 0 by underflow, as a sigmoid's does, but not at a kink.
        least, most = np.sort([slopes[1:], slopes[:-1]], axis=0)
        has_kink = (least == 0) & (most > 1e-6)
        is_flat = (typical == 0).any() or has_kink.any()
        return not (is_flat or np.isnan(heights).any() or falls.any() or (slopes < -1e-9).any())


def _along(domain: tuple[float, float], positions: np.ndarray) -> np.ndarray:
    """Map the real line onto a domain, in increasing order."""
    lower, upper = domain
    if np.isfinite(lower) and np.isfinite(upper):
        return lower + (upper - lower) * special.expit(positions)
    if np.isfinite(lower):
        return lower + np.exp(positions)
    if np.isfinite(upper):
        return upper - np.exp(-positions)
    # Most functions turn or break at 0 if anywhere, so the grid is fine there too.
    return np.sinh(positions) * -np.expm1(-(positions**4)) + 1e-12
