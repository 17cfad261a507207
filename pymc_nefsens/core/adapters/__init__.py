"""Models and priors from other tools, turned into a PyMC model and draws that belong to it."""

from pymc_nefsens.core.adapters.bambi import internal_variables, prior_variable
from pymc_nefsens.core.adapters.distributions import as_distribution
from pymc_nefsens.core.adapters.fit import ModelLike, read_fit, read_model
from pymc_nefsens.core.adapters.priors import Priors

__all__ = [
    "ModelLike",
    "Priors",
    "as_distribution",
    "internal_variables",
    "prior_variable",
    "read_fit",
    "read_model",
]
