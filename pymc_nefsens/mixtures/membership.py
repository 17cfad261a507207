"""The posterior probability that each observation comes from each component."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_nefsens.core.adapters.fit import ModelLike, read_fit
from pymc_nefsens.core.coordinates import SAMPLE_DIMS
from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.graph.factors import factor_inputs
from pymc_nefsens.core.inputs import finite_numbers, positive_numbers, read_columns, require
from pymc_nefsens.core.memory import block_slices
from pymc_nefsens.core.values import Values, take_draws
from pymc_nefsens.distributions.observations import flags
from pymc_nefsens.distributions.tables import expansion
from pymc_nefsens.mixtures.evaluator import MixtureEvaluator
from pymc_nefsens.mixtures.probabilities import normalize
from pymc_nefsens.mixtures.reader import read_mixtures
from pymc_nefsens.mixtures.relabel.labeling import consistent_labels
from pymc_nefsens.mixtures.spec import MixtureSpec

# The largest result that `per_draw` may ask for: 2 GB.
_MAX_PROBABILITIES = 250_000_000


def membership(
    idata: xr.DataTree | xr.Dataset,
    *,
    model: ModelLike | None = None,
    x: Any = None,
    exposure: Any = None,
    censored: Any = None,
    data: Mapping[str, Any] | None = None,
    var_name: str | None = None,
    per_draw: bool = False,
) -> xr.DataArray:
    """Return each observation's posterior probability of coming from each component.

    The draws are relabelled first, unless that has been done.

    Parameters
    ----------
    idata : DataTree or Dataset
        The draws, or their posterior group. With `per_draw`, that group keeps the labels that
        it has, which is what a function in ``quantities=`` needs.
    model : pymc.Model or bambi.Model, optional
        The model that was sampled. Defaults to the enclosing ``with pm.Model()``.
    x : array_like, optional
        New observations, one per row, in place of the model's own.
    exposure, censored : array_like, optional
        The new observations' exposures, and whether the real value is at least `x`.
    data : dict, optional
        Values of ``pm.Data`` variables, such as covariates, for the new observations.
    var_name : str, optional
        The mixture, or its allocations, if the model has several.
    per_draw : bool, default False
        Keep ``chain`` and ``draw``, and do not average over them.

    Returns
    -------
    DataArray
        With the observations' dimensions, then the components'. A frequency table has one entry
        per row.

    Raises
    ------
    ValueError
        If the labels still switch or are ambiguous, so that an average would blend components.

    Examples
    --------
    >>> import arviz as az, numpy as np, pymc as pm, pymc_nefsens as nef
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 0, 10, shape=2)
    ...     x = pm.NormalMixture("x", [0.5, 0.5], mu, 1, observed=[-1.2, 0.9])
    >>> draws = np.array([[[-1.0, 1.0], [1.0, -1.0]]])
    >>> idata = az.from_dict({"posterior": {"mu": draws}})
    >>> nef.membership(idata, model=model, x=[0, 1]).values.round(2)
    array([[0.5 , 0.5 ],
           [0.12, 0.88]])
    """
    if x is None and not (exposure is None and censored is None and data is None):
        raise ValueError(
            "exposure=, censored= and data= describe new observations, so they need x=."
        )
    if isinstance(idata, xr.DataTree) and idata.data_vars and not idata.children:
        idata = idata.to_dataset()
    keeps_labels = per_draw and isinstance(idata, xr.Dataset)
    if isinstance(idata, xr.Dataset):
        idata = xr.DataTree.from_dict({"posterior": idata})
    draws = Draws.read(*read_fit(idata, model))
    model = draws.model
    spec = _choose_mixture(model, var_name)
    evaluator = MixtureEvaluator(spec, draws)
    log_joint: Callable[[Values], np.ndarray] = evaluator.log_joint
    if x is None:
        shape, dims = evaluator.row_shape, _row_dims(model, spec)
        coords = {dim: list(model.coords[dim]) for dim in dims if model.coords.get(dim) is not None}
    else:
        columns = _read_new_rows(evaluator, x, exposure, censored)
        log_joint = evaluator.new_log_joint(columns, _read_data(model, data or {}))
        shape, dims = columns["x"].shape[:1], ["observation"]
        coords = {"observation": x.index.to_numpy()} if hasattr(x, "iloc") else {}

    if not keeps_labels:
        labeling = consistent_labels(draws)
        draws = labeling.draws
        if reason := labeling.reason_for(spec):
            raise ValueError(
                f"The memberships would mix up components: {reason}. To get each draw's "
                "probabilities under its own labels, pass idata.posterior with per_draw=True."
            )
    inputs, k = factor_inputs(model), evaluator.k
    names = {name for factor in (spec.name, *spec.dependents) for name in inputs[factor]}
    values = draws.load(names or draws.free)
    p = _probabilities(log_joint, values, (draws.size, k, int(np.prod(shape))), per_draw)

    label_dim = _component_dim(evaluator, dims)
    coords[label_dim] = list(model.coords.get(label_dim) or range(k))
    if per_draw:
        shape, dims = (*draws.shape, *shape), [*SAMPLE_DIMS, *dims]
        coords |= {dim: list(draws.posterior[dim].values) for dim in SAMPLE_DIMS}
    p = np.moveaxis(p, -2, -1).reshape(*shape, k)
    return xr.DataArray(p, coords, [*dims, label_dim], "membership")


def _probabilities(
    log_joint: Callable[[Values], np.ndarray],
    values: Values,
    shape: tuple[int, int, int],
    per_draw: bool,
) -> np.ndarray:
    """Return an array of this `shape` (draw, component, observation), or its mean over draws."""
    draws, k, rows = shape
    if per_draw and draws * k * rows > _MAX_PROBABILITIES:
        raise ValueError(
            f"per_draw=True would hold {draws} × {rows} × {k} probabilities. Pass the observations "
            "that you need as x=, or thin the draws."
        )
    result, ones = np.zeros(shape if per_draw else shape[1:]), np.ones(rows)
    for part in block_slices(draws, k * rows):
        p = log_joint(take_draws(values, part))
        normalize(p, ones)
        if np.isnan(p[:, 0]).any():
            position = np.isnan(p[:, 0]).any(0).argmax()
            raise ValueError(
                f"The observation at position {position} has no finite density under any "
                "component, in some draws. Check that it lies in the components' support."
            )
        if per_draw:
            result[part] = p
        else:
            result += p.sum(0) / draws
    return result


def _choose_mixture(model: pm.Model, name: str | None) -> MixtureSpec:
    specs = list(read_mixtures(model))
    if not specs:
        raise ValueError(
            "membership needs a pm.Mixture, a nef.Mixture or Categorical allocations, and the "
            "model's graph shows none."
        )
    if name is None:
        chosen = [spec for spec in specs if spec.is_observed] or specs
    else:
        chosen = [spec for spec in specs if name in (spec.name, *spec.dependents)]
    if len(chosen) != 1:
        names = [spec.name for spec in specs]
        raise ValueError(f"var_name must be one of the model's mixtures {names}, not {name!r}.")
    return chosen[0]


def _read_new_rows(evaluator: MixtureEvaluator, x: Any, exposure: Any, censored: Any) -> Values:
    event_shape, dtype = evaluator.event
    if event_shape:
        table = finite_numbers(x, "x")
        table = table[None] if table.shape == event_shape else table
        if table.shape[1:] != event_shape:
            raise ValueError(
                f"Each row of x must have shape {event_shape}, but x has {table.shape}."
            )
        # One column stands in for x while the lengths of the others are checked.
        first = table.reshape(len(table), int(np.prod(event_shape)))[:, 0]
        columns = read_columns(x=first, exposure=exposure, censored=censored) | {"x": table}
    else:
        columns = read_columns(x=x, exposure=exposure, censored=censored)
    if np.issubdtype(dtype, np.integer):
        require(columns["x"] % 1 == 0, columns["x"], "x must be a whole number")
    columns["x"] = columns["x"].astype(dtype)
    if exposure is not None:
        positive_numbers(columns["exposure"], "exposure")
    if censored is not None and not flags(columns["censored"], "censored").any():
        del columns["censored"]
    return columns


def _read_data(model: pm.Model, data: Mapping[str, Any]) -> dict[str, np.ndarray]:
    known = {variable.name: variable for variable in model.data_vars}
    arrays = {}
    for name, values in data.items():
        if name not in known:
            raise ValueError(f"data has {name!r}, but the model's pm.Data are {list(known)}.")
        array, variable = finite_numbers(values, name), known[name]
        if array.ndim != variable.ndim:
            raise ValueError(
                f"{name} must have {variable.ndim} axes, but its shape is {array.shape}."
            )
        if np.issubdtype(variable.dtype, np.integer):
            require(array % 1 == 0, array, f"{name} must be a whole number")
        arrays[name] = array
    return arrays


def _row_dims(model: pm.Model, spec: MixtureSpec) -> list[str]:
    """Name the observations' axes as the model does, or else as PyMC would."""
    if (table := expansion(model.rvs_to_values[model[spec.name]])) and table.op.dim:
        return [table.op.dim]
    known = model.named_vars_to_dims
    given = next((known[name] for name in (spec.name, *spec.dependents) if name in known), ())
    dims = dict(enumerate(given))
    return [dims.get(axis) or f"{spec.name}_dim_{axis}" for axis in range(spec.row_ndim)]


def _component_dim(evaluator: MixtureEvaluator, row_dims: list[str]) -> str:
    """Return the model's own name for the components' dimension, if it has one."""
    model, spec = evaluator.model, evaluator.spec
    for name in [*spec.weight_inputs, *spec.component_inputs]:
        shape = evaluator.points[name].shape[1:]
        sizes = zip(model.named_vars_to_dims.get(name, ()), shape, strict=False)
        dims = [dim for dim, size in sizes if dim and size == evaluator.k and dim not in row_dims]
        if dims:
            return dims[-1 if name in spec.weight_inputs else 0]
    return "label" if "cluster" in (*row_dims, *model.coords) else "cluster"
