"""The one place where mixtures reach an analysis: the draws that it is given."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pymc as pm
import xarray as xr

from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.graph.density import PriorsOnly
from pymc_nefsens.mixtures.detection import may_hold_mixture

#: How many draws are looked at to tell which modes the chains visited.
_DRAWS_FOR_MODES = 40_000


def prepare(idata: xr.DataTree, model: pm.Model, coords: Mapping[str, Any] | None = None) -> Draws:
    """Check that draws belong to a model, and give its mixtures consistent labels.

    `coords` may select chains and draws. The relabeller and the sampler are imported only for a
    model that needs them.
    """
    draws = Draws.read(idata, model)
    has_labels = may_hold_mixture(draws.model) or "relabeling" in idata.children
    # A symmetry of the priors alone need not be one of the posterior.
    if not has_labels or isinstance(draws.model, PriorsOnly):
        return draws.select(coords)
    from pymc_nefsens.mixtures.conjugate import read_conjugate_mixture
    from pymc_nefsens.mixtures.relabel.labeling import consistent_labels

    labeling = consistent_labels(draws)
    draws = replace(labeling.draws, labeling=labeling).select(coords)
    mixture = labeling.conjugate  # Modes can be searched for only in a conjugate mixture.
    if mixture is None or mixture.w_name is None or mixture.k == 1:
        return draws
    from pymc_nefsens.sampling.targets.modes.visits import UnvisitedModes

    values = draws.thin(draws.free, _DRAWS_FOR_MODES)
    modes = UnvisitedModes(mixture, values[mixture.w_name], values[mixture.mu_name])

    def missed_share(changed: pm.Model | None) -> float:
        other = mixture if changed is None else read_conjugate_mixture(changed)
        return modes.share(other) if other else 0.0

    return replace(draws, missed_share=missed_share)
