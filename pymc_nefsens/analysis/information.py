"""Fisher information of the common priors, exactly. That of any other is found numerically.

Simulation would do for these too, but not for the vague ones, such as Gamma(0.001, 0.001), half of
whose draws underflow to 0.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special


class Information(NamedTuple):
    """The information about each entry of a parameter and, for a vector, about a shift of all."""

    each: np.ndarray
    together: np.ndarray | None = None


def exact_information(law: str, parameter: str) -> Callable[..., Information] | None:
    """Return a function of the distribution's parameters, by name, and of `family`."""
    if formula := _SCALARS.get(f"{law}.{parameter}"):
        return lambda **parameters: Information(formula(**parameters))
    return _VECTORS.get(f"{law}.{parameter}")


def _trigamma(x: np.ndarray) -> np.ndarray:
    return special.zeta(2, x)


def _degrees_of_freedom(nu: np.ndarray, **_: Any) -> np.ndarray:
    exact = (_trigamma(nu / 2) - _trigamma((nu + 1) / 2)) / 4 - (nu + 5) / (
        2 * nu * (nu + 1) * (nu + 3)
    )
    # The terms above cancel for large nu.
    return np.where(nu < 1e3, exact, 3.5 / nu**4 - 13 / nu**5)


def _lkj(n: np.ndarray, eta: np.ndarray, **_: Any) -> np.ndarray:
    size = int(n.flat[0])
    rest = sum(_trigamma(eta + k / 2) for k in range(size - 1))
    return rest - (size - 1) * _trigamma(eta + (size - 1) / 2)


def _dirichlet(a: np.ndarray, **_: Any) -> Information:
    own, shared = _trigamma(a), _trigamma(a.sum(-1))
    return Information(own - shared[..., None], own.sum(-1) - a.shape[-1] ** 2 * shared)


def _normal_means(cov: np.ndarray, **_: Any) -> Information:
    precision = np.linalg.inv(cov)
    return Information(np.diagonal(precision, axis1=-2, axis2=-1), precision.sum((-2, -1)))


def _conjugate(by_m: bool) -> Callable[..., np.ndarray]:
    """Return -d² log K, since the rest of the log-density is linear in `m` and in `mu0`."""

    def information(m: np.ndarray, mu0: np.ndarray, parameter: np.ndarray, family: Any) -> Any:
        from pymc_nefsens.numerics import array_math

        low, high = family.bounds(parameter)
        log_variance = family.log_variance(
            array_math, family.link(array_math, mu0, parameter), parameter
        )
        room = np.minimum(np.exp(log_variance / 2) / np.sqrt(m), np.minimum(mu0 - low, high - mu0))
        h = 0.05 * (m if by_m else room)

        def log_k(i: int) -> np.ndarray:
            moved = (m + i * h, mu0) if by_m else (m, mu0 + i * h)
            return family.log_normalizer(array_math, *moved, parameter)

        near, far = log_k(1) + log_k(-1), log_k(2) + log_k(-2)
        return (30 * log_k(0) - 16 * near + far) / (12 * h**2)

    return information


def _over_square(constant: float, scale: str) -> Callable[..., np.ndarray]:
    return lambda **parameters: constant / parameters[scale] ** 2


_NORMALS = ("Normal", "LogNormal", "LogitNormal")
_WITH_NORMAL_SCALE = ("HalfNormal", "ZeroSumNormal", "AutoRegressive", "ICAR")
_SCALARS: dict[str, Callable[..., np.ndarray]] = {
    **{f"{law}.mu": _over_square(1, "sigma") for law in _NORMALS},
    **{f"{law}.sigma": _over_square(2, "sigma") for law in (*_NORMALS, *_WITH_NORMAL_SCALE)},
    "Cauchy.alpha": _over_square(0.5, "beta"),
    "Cauchy.beta": _over_square(0.5, "beta"),
    "HalfCauchy.beta": _over_square(0.5, "beta"),
    "Laplace.mu": _over_square(1, "b"),
    "Laplace.b": _over_square(1, "b"),
    "Exponential.scale": _over_square(1, "scale"),
    "StickBreakingWeights.alpha": _over_square(1, "alpha"),
    "Pareto.alpha": _over_square(1, "alpha"),
    "Weibull.alpha": _over_square(np.pi**2 / 6 + (1 - np.euler_gamma) ** 2, "alpha"),
    "Weibull.beta": lambda alpha, beta, **_: (alpha / beta) ** 2,
    "StudentT.mu": lambda nu, sigma, **_: (nu + 1) / (nu + 3) / sigma**2,
    "StudentT.sigma": lambda nu, sigma, **_: 2 * nu / (nu + 3) / sigma**2,
    "StudentT.nu": _degrees_of_freedom,
    "HalfStudentT.sigma": lambda nu, sigma, **_: 2 * nu / (nu + 3) / sigma**2,
    "HalfStudentT.nu": _degrees_of_freedom,
    "Gamma.alpha": lambda alpha, **_: _trigamma(alpha),
    "Gamma.scale": lambda alpha, scale, **_: alpha / scale**2,
    "InvGamma.alpha": lambda alpha, **_: _trigamma(alpha),
    "InvGamma.beta": lambda alpha, beta, **_: alpha / beta**2,
    "Beta.alpha": lambda alpha, beta, **_: _trigamma(alpha) - _trigamma(alpha + beta),
    "Beta.beta": lambda alpha, beta, **_: _trigamma(beta) - _trigamma(alpha + beta),
    "Bernoulli.p": lambda p, **_: 1 / (p * (1 - p)),
    "Poisson.mu": lambda mu, **_: 1 / mu,
    "LKJCorr.eta": _lkj,
    "LKJCholeskyCov.eta": _lkj,
    "ConjugatePrior.m": _conjugate(by_m=True),
    "ConjugatePrior.mu0": _conjugate(by_m=False),
}
_VECTORS: dict[str, Any] = {"Dirichlet.a": _dirichlet, "MvNormal.mu": _normal_means}
