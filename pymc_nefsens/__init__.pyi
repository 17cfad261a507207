from . import datasets, families
from .analysis.derivatives import sensitivity
from .analysis.listing import hyperparameters
from .analysis.reweighting import reweight
from .analysis.table import summary
from .analysis.tipping import tipping_point
from .comparison import loo
from .distributions import NEF, ConjugatePrior, Mixture
from .labels.memberships import membership
from .labels.relabeling import relabel
from .model import mixture_model
from .plots.mixture import plot_mixture
from .plots.relabeling import plot_relabeling
from .plots.response import plot_response
from .plots.sensitivity import plot_sensitivity
from .sampling.entry import sample

__version__: str
__all__ = [
    "NEF",
    "ConjugatePrior",
    "Mixture",
    "datasets",
    "families",
    "hyperparameters",
    "loo",
    "membership",
    "mixture_model",
    "plot_mixture",
    "plot_relabeling",
    "plot_response",
    "plot_sensitivity",
    "relabel",
    "reweight",
    "sample",
    "sensitivity",
    "summary",
    "tipping_point",
]
