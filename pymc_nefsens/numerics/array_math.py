"""The namespace that evaluates a formula on NumPy arrays."""
# ruff: noqa: F401

from collections.abc import Callable
from typing import Any

from numpy import (
    arcsinh,
    arctan,
    cos,
    exp,
    log,
    log1p,
    maximum,
    sinh,
    sqrt,
    tanh,
    vectorize,
    where,
)
from scipy.special import betainc, erfcx, gammainc, gammaincc, gammaln, logsumexp, softplus
from scipy.special import expit as sigmoid


def draw_each(draw: Callable[..., float], *arguments: Any) -> Any:
    """Apply a sampler of single numbers to each element."""
    return vectorize(draw, otypes=[float])(*arguments)
