"""The normal and gamma families."""

import math
from typing import ClassVar

import numpy as np

from pymc_nefsens.families.base import Family, LogLinkFamily
from pymc_nefsens.numerics.special import (
    Namespace,
    Real,
    draw_log_gamma,
    floored_log,
    log_gamma_tail,
    log_normal_tail,
)


class Normal(Family):
    """Normal data with a given standard deviation. The prior is Normal(mu0, sigma² / m).

    Parameters
    ----------
    sigma : float or tensor
        The standard deviation of one observation.

    Examples
    --------
    >>> Normal(sigma=1.5)
    Normal(sigma=1.5)
    """

    parameter_name = "sigma"

    def __init__(self, sigma: Real) -> None:
        super().__init__(sigma)

    @staticmethod
    def bounds(p: Real) -> tuple[Real, Real]:
        return -np.inf, np.inf

    @staticmethod
    def link(xp: Namespace, mu: Real, p: Real) -> Real:
        return mu

    @staticmethod
    def mean(xp: Namespace, u: Real, p: Real) -> Real:
        return u

    @staticmethod
    def natural(xp: Namespace, u: Real, p: Real) -> tuple[Real, Real, Real]:
        return u / p**2, (u / p) ** 2 / 2, -2 * xp.log(p)

    @staticmethod
    def log_variance(xp: Namespace, u: Real, p: Real) -> Real:
        return 2 * xp.log(p)

    @staticmethod
    def log_carrier(xp: Namespace, x: Real, t: Real, p: Real) -> Real:
        return -((x / p) ** 2) / (2 * t) - xp.log(2 * math.pi * t) / 2 - xp.log(p)

    @staticmethod
    def log_normalizer(xp: Namespace, m: Real, mu0: Real, p: Real) -> Real:
        return xp.log(p) + xp.log(m / (2 * math.pi)) / 2 - m * (mu0 / p) ** 2 / 2

    @staticmethod
    def log_tail(xp: Namespace, x: Real, t: Real, u: Real, p: Real, upper: bool) -> Real:
        return log_normal_tail(xp, (x - t * u) / (p * xp.sqrt(t)), upper)

    @staticmethod
    def log_prior_tail(xp: Namespace, u: Real, m: Real, mu0: Real, p: Real, upper: bool) -> Real:
        return log_normal_tail(xp, (u - mu0) * xp.sqrt(m) / p, upper)

    @staticmethod
    def draw(rng: np.random.Generator, mu: Real, t: Real, p: Real) -> Real:
        return rng.normal(t * mu, p * np.sqrt(t))

    @staticmethod
    def draw_prior(xp: Namespace, rng: np.random.Generator, a: Real, m: Real, p: Real) -> Real:
        return rng.normal(a / m, p / xp.sqrt(m))

    # Both densities are moved to the origin first: far from it, x θ and M cancel badly.

    @classmethod
    def log_density(cls, xp: Namespace, x: Real, t: Real, u: Real, p: Real) -> Real:
        return cls.log_carrier(xp, x - t * u, t, p)

    @classmethod
    def log_prior(cls, xp: Namespace, u: Real, m: Real, mu0: Real, p: Real) -> Real:
        return super().log_prior(xp, u - mu0, m, 0.0, p)


class Gamma(LogLinkFamily):
    """Gamma data with a given shape r. The prior is InverseGamma(m r + 1, m r mu0).

    Parameters
    ----------
    shape : float or tensor
        The shape r. The variance is the squared mean over r.

    Examples
    --------
    >>> Gamma(shape=3)
    Gamma(shape=3.0)
    """

    parameter_name: ClassVar[str | None] = "shape"

    def __init__(self, shape: Real) -> None:
        super().__init__(shape)

    @staticmethod
    def natural(xp: Namespace, u: Real, p: Real) -> tuple[Real, Real, Real]:
        return -p * xp.exp(-u), p * u, xp.log(p) - u

    @staticmethod
    def log_variance(xp: Namespace, u: Real, p: Real) -> Real:
        return 2 * u - xp.log(p)

    @staticmethod
    def log_carrier(xp: Namespace, x: Real, t: Real, p: Real) -> Real:
        return p * t * xp.log(p) + (p * t - 1) * floored_log(xp, x) - xp.gammaln(p * t)

    @staticmethod
    def log_normalizer(xp: Namespace, m: Real, mu0: Real, p: Real) -> Real:
        return (m * p + 1) * xp.log(m * p * mu0) - xp.gammaln(m * p + 1) - xp.log(p)

    @staticmethod
    def log_tail(xp: Namespace, x: Real, t: Real, u: Real, p: Real, upper: bool) -> Real:
        return log_gamma_tail(xp, p * t, xp.log(p * x) - u, upper)

    @staticmethod
    def log_prior_tail(xp: Namespace, u: Real, m: Real, mu0: Real, p: Real, upper: bool) -> Real:
        return log_gamma_tail(xp, m * p + 1, xp.log(m * p * mu0) - u, not upper)

    @staticmethod
    def draw(rng: np.random.Generator, mu: Real, t: Real, p: Real) -> Real:
        return rng.gamma(p * t, mu / p)

    @staticmethod
    def draw_prior(xp: Namespace, rng: np.random.Generator, a: Real, m: Real, p: Real) -> Real:
        return xp.log(a * p) - draw_log_gamma(xp, rng, m * p + 1)

    @classmethod
    def in_support(cls, x: Real, t: Real, p: Real) -> Real:
        # Only the exponential has a density at 0 that is neither 0 nor infinite.
        return (x > 0) | ((x >= 0) & (p * t >= 1) & (p * t <= 1))


class Exponential(Gamma):
    """Exponential data: the gamma family with shape 1.

    Examples
    --------
    >>> Exponential()
    Exponential()
    """

    parameter_name = None

    def __init__(self) -> None:
        super().__init__(1.0)
