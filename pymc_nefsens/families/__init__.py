"""The six natural exponential families with a quadratic variance function."""

from pymc_nefsens.families.base import Family
from pymc_nefsens.families.continuous import Exponential, Gamma, Normal
from pymc_nefsens.families.discrete import Bernoulli, Binomial, NegativeBinomial, Poisson
from pymc_nefsens.families.hyperbolic_secant import HyperbolicSecant

__all__ = [
    "Bernoulli",
    "Binomial",
    "Exponential",
    "Family",
    "Gamma",
    "HyperbolicSecant",
    "NegativeBinomial",
    "Normal",
    "Poisson",
]
