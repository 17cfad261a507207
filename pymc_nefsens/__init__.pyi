from . import datasets, families
from .analysis.hyperparameters.listing import hyperparameters
from .analysis.mismatch import MismatchWarning
from .analysis.reweighting import ReweightingWarning
from .analysis.summary import summary
from .analysis.tipping import TippingPoint
from .api.loo import loo
from .api.report import report
from .api.reweight import reweight
from .api.sensitivity import sensitivity
from .api.tipping_point import tipping_point
from .distributions.nef import NEF, ConjugatePrior, Mixture
from .mixtures.membership import membership
from .mixtures.model import mixture_model
from .mixtures.relabel.relabel import relabel
from .plots.forest import plot_forest
from .plots.mixture import plot_mixture
from .plots.relabeling import plot_relabeling
from .plots.report import plot_report
from .plots.response import plot_response
from .plots.sensitivity import plot_sensitivity
from .sampling.sample import sample

__version__: str
__all__ = [
    "NEF",
    "ConjugatePrior",
    "MismatchWarning",
    "Mixture",
    "ReweightingWarning",
    "TippingPoint",
    "datasets",
    "families",
    "hyperparameters",
    "loo",
    "membership",
    "mixture_model",
    "plot_forest",
    "plot_mixture",
    "plot_relabeling",
    "plot_report",
    "plot_response",
    "plot_sensitivity",
    "relabel",
    "report",
    "reweight",
    "sample",
    "sensitivity",
    "summary",
    "tipping_point",
]
