"""Test whether draws come from a model's posterior, as every estimate assumes."""

import hashlib

import numpy as np
import pymc as pm
from pytensor.compile import SharedVariable
from pytensor.graph import graph_inputs

from pymc_nefsens.analysis.estimators.stein import violated_identity
from pymc_nefsens.core.adapters.bambi import TranslatedModel
from pymc_nefsens.core.coordinates import SAMPLE_DIMS
from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.graph.cache import per_model
from pymc_nefsens.core.graph.density import JointDensity, all_finite
from pymc_nefsens.core.reasons import Reason
from pymc_nefsens.core.values import Values, spaced_positions

#: Densities that differ by less than this give the same estimates, to a thousandth of an sd.
_HARMLESS = 2e-3
_LARGEST_MISSED_SHARE = 0.1
_MISMATCH = "the draws are not from this model's posterior"
#: The samplers whose stored log-density is on PyMC's unconstrained scale.
_PYMC_SAMPLERS = ("pymc", "nutpie", "numpyro", "blackjax", "pymc_nefsens")
#: Statistics of step methods that may take turns with NUTS, and move a draw after it stored `lp`.
_OTHER_STEPS = ("accept", "nstep_in", "p_jump", "variable_inclusion")


class MismatchWarning(UserWarning):
    """The draws do not come from the model's posterior."""


def mismatch(draws: Draws) -> Reason:
    """Say how the draws differ from the model's posterior, if they do, and what to do."""
    if not draws.density.is_computable:
        return ""
    evidence = _stored_density_test(draws)
    if evidence is None:
        evidence = _stein_test(draws)
    if evidence:
        return f"{_MISMATCH}: {evidence}. {_remedy(draws)}"
    # Both tests are local, so draws from a minor mode alone pass them.
    if draws.missed_share and (share := draws.missed_share(None)) > _LARGEST_MISSED_SHARE:
        return (
            f"{_MISMATCH}: they never visit modes that hold about {share:.0%} of it. nef.sample "
            "searches for modes"
        )
    return ""


def _remedy(draws: Draws) -> str:
    is_from_bambi = draws.posterior.attrs.get("modeling_interface") == "bambi"
    if is_from_bambi and not isinstance(draws.model, TranslatedModel):
        return (
            "Bambi rewrites the intercept after sampling, so pass the bambi.Model itself as the "
            "model"
        )
    if not (draws.model.observed_RVs or draws.model.potentials):
        return "The model has no data: pass the one that was sampled, with its likelihood"
    return (
        "Sample again if the model was edited, and with MCMC if the draws come from an "
        "approximation such as ADVI"
    )


def _stored_density_test(draws: Draws) -> Reason | None:
    """Compare the sampler's log-density with the model's, up to a constant.

    Returns "" if they agree, how they differ if they do not, and None if the test proves nothing.
    """
    density, stats = draws.density, draws.sample_stats()
    stored = stats.get("lp", stats.get("logp"))
    if stored is None or stored.dims != SAMPLE_DIMS:
        return None
    known = np.flatnonzero(np.isfinite(stored.values))
    if known.size < 4:
        return None
    positions = known[spaced_positions(known.size, np.clip(200_000 // density.cost, 8, 64))]
    values = draws.at(positions)
    points = density.unconstrained(values)
    # A draw that has rounded onto the edge of its space has lost its density.
    usable = all_finite(points)
    if usable.sum() < 4:
        return None
    lp, computed = stored.values.ravel()[positions][usable], density.log_density(points)[usable]
    tolerance = _HARMLESS + stored.attrs.get("tolerance", 0.0)

    def differences(sign: int) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            gaps = np.nan_to_num(computed - sign * lp, neginf=-1e300)
        return np.where(np.isfinite(computed), np.abs(gaps - np.median(gaps)), np.inf)

    # Some samplers store the potential energy, which has the other sign.
    gaps = min(differences(1), differences(-1), key=np.sum)
    if gaps.max() <= tolerance:
        return ""
    rounding = _rounding_error(density, values, stored.dtype)[usable]
    if (gaps <= tolerance + rounding + np.median(rounding)).all():
        return ""
    has_other_steps = density.continuous != draws.free or any(s in stats for s in _OTHER_STEPS)
    if has_other_steps or stats.attrs.get("inference_library", "pymc") not in _PYMC_SAMPLERS:
        return None
    if np.isinf(gaps.max()):
        return "the model rules some of them out"
    return f"their stored log-density differs from the model's by up to {gaps.max():.2g}"


def _rounding_error(density: JointDensity, values: Values, lp_dtype: np.dtype) -> np.ndarray:
    """Return how far the precision of the draws, and of the sum, can move each log-density."""
    factors, _ = density.factors(density.unconstrained(values))
    dtypes = [lp_dtype, *(v.dtype for v in [*values.values(), *factors.values()])]
    precision = 8 * max(np.finfo(dtype).eps for dtype in dtypes if dtype.kind == "f")
    rng, nudged = np.random.default_rng(0), dict(values)
    logps = []
    for _ in range(4):
        for name in density.continuous:
            nudged[name] = values[name] * (1 + precision * rng.uniform(-1, 1, values[name].shape))
        logps.append(density.log_density(density.unconstrained(nudged)))
    with np.errstate(invalid="ignore"):
        error = 4 * (np.ptp(logps, 0) + precision * sum(map(np.abs, factors.values())))
    # A draw that only some nudges rule out lies within rounding of an edge.
    return np.where(np.isfinite(logps).any(0), np.nan_to_num(error, nan=np.inf), 0)


def _stein_test(draws: Draws) -> Reason:
    """Apply Stein's test to as many evenly spaced draws as time and memory allow."""
    density = draws.density
    count = np.clip(10_000_000 // density.cost, 400 if density.cost < 200_000 else 100, 10_000)
    count = min(count, max(64, 1_000_000 // density.parameter_count))
    values: Values = draws.thin(draws.free, count)
    # Relabelled draws come from one part of the posterior. Shuffled labels give the whole again.
    values = draws.labeling.undo(values, np.random.default_rng(0))

    # The same draws are analysed many times, and the test costs more than an analysis.
    roots = [*draws.model.named_vars.values(), *draws.model.rvs_to_values.values()]
    data = [v.get_value(borrow=True) for v in graph_inputs(roots) if isinstance(v, SharedVariable)]
    digest = hashlib.blake2b()
    for array in [*values.values(), *(array for array in data if isinstance(array, np.ndarray))]:
        digest.update(np.ascontiguousarray(array))
    results, key = _stein_results(draws.model), (draws.chains, digest.digest())
    if key not in results:
        results[key] = violated_identity(density, values, draws.chains)
    return results[key]


@per_model
def _stein_results(model: pm.Model) -> dict[tuple[int, bytes], Reason]:
    """Return the outcomes so far, by the number of chains and a digest of the draws and data."""
    return {}
