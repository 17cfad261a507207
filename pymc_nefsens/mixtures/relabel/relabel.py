"""Giving the components of a mixture the same labels in all draws."""

import warnings
from collections.abc import Iterator, Mapping, Sequence

import pymc as pm
import xarray as xr

from pymc_nefsens.core.adapters.fit import ModelLike, read_fit
from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.graph.dims import plain_model
from pymc_nefsens.core.graph.factors import factor_inputs
from pymc_nefsens.core.reading import read_posterior
from pymc_nefsens.core.reasons import Reason
from pymc_nefsens.mixtures.conjugate import ConjugateMixture, read_conjugate_mixture
from pymc_nefsens.mixtures.reader import labels_may_switch
from pymc_nefsens.mixtures.relabel.apply import align_groups, apply_rule
from pymc_nefsens.mixtures.relabel.groups import GroupPermuter
from pymc_nefsens.mixtures.relabel.labeling import (
    applicable_records,
    consistent_labels,
    symmetries_with_records,
)
from pymc_nefsens.mixtures.relabel.methods import FITTED_METHODS
from pymc_nefsens.mixtures.relabel.record import Rule, chain_disagreement, drop_records
from pymc_nefsens.mixtures.relabel.separation import blended_parameters, default_method
from pymc_nefsens.mixtures.relabel.switching import batch_switching
from pymc_nefsens.mixtures.symmetry.find import NamedVariables, named_symmetry
from pymc_nefsens.mixtures.symmetry.symmetry import Symmetry


def relabel(
    idata: xr.DataTree,
    *,
    model: ModelLike | None = None,
    method: str | None = None,
    by: str | None = None,
    var_names: NamedVariables | None = None,
    allocations: str | Sequence[str] = (),
) -> xr.DataTree:
    """Undo label switching: give the components of a mixture the same labels in all draws.

    Everything that depends on the labels moves together, in the posterior and in the groups tied
    to it. Only components that the model treats alike are swapped.

    Parameters
    ----------
    idata : DataTree
        Draws from any sampler. It is not changed.
    model : pymc.Model or bambi.Model, optional
        The model that was sampled. Defaults to the enclosing ``with pm.Model()``.
    method : {"order", "kl", "stephens", "ecr", "pra"}, optional
        The default is ``"order"`` where the components differ only in their mean, unless that is
        an angle or ordering would mix up distinct components. It is ``"pra"`` where the graph does
        not show their densities, and ``"stephens"`` otherwise.
    by : str, optional
        For ``"order"``, a variable to sort by in place of the components' means. If it has several
        entries per component, the first is used.
    var_names : list or dict, optional
        The free variables that carry the components, where the graph does not tell. A list holds
        names, or tuples that name one variable per component. A dict gives each name's component
        axis, as a dimension or as a position within one draw, or a tuple of two.
    allocations : str or list of str, optional
        With `var_names`, the variables whose values are labels.

    Returns
    -------
    DataTree
        The draws, with labels that ascend by the components' posterior means (or by `by`), and a
        group ``relabeling``. Its attributes include ``method``, ``n_permuted``,
        ``ambiguous_share``, ``rhat_before``, ``rhat_after`` and ``chains_disagree``.

    Raises
    ------
    ValueError
        If the model has no mixture, if swapping any components would change its density, or if
        the batches of one mixture switch their labels separately.

    Warns
    -----
    UserWarning
        If some chains still disagree with the others, or if the method mixes up components that
        the input kept apart.

    Examples
    --------
    >>> import arviz as az, numpy as np, pymc as pm, pymc_nefsens as nef
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 0, 10, shape=2)
    ...     x = pm.NormalMixture("x", [0.5, 0.5], mu, 1, observed=[-3.2, -2.9, 3.1, 2.8])
    >>> draws = np.array([[[-3.0, 3.0], [2.9, -3.1]]])
    >>> idata = az.from_dict({"posterior": {"mu": draws}})
    >>> result = nef.relabel(idata, model=model)
    >>> result["posterior"]["mu"].values
    array([[[-3. ,  3. ],
            [-3.1,  2.9]]])
    >>> result["relabeling"].attrs["n_permuted"]
    1
    """
    idata, model = read_fit(idata, model)
    methods = ["order", *FITTED_METHODS]
    if method not in (None, *methods):
        raise ValueError(f"method must be one of {methods}, but it is {method!r}.")
    if by is not None and method not in (None, "order"):
        raise ValueError(f"by={by!r} sorts the components, so it cannot go with method={method!r}.")
    if allocations and var_names is None:
        raise ValueError("allocations= goes with var_names=, which names the other variables.")
    draws = align_groups(Draws.read(idata, model))
    if by is not None and (not isinstance(by, str) or by not in draws.posterior.data_vars):
        known = list(draws.posterior.data_vars)
        raise ValueError(f"by must name one of the posterior's variables {known}, not {by!r}.")

    if var_names is not None:
        symmetries = [named_symmetry(draws, var_names, allocations)]
    else:
        conjugate = read_conjugate_mixture(draws.model)
        if conjugate is not None and conjugate.k == 1:
            return draws.idata.copy()
        symmetries = symmetries_with_records(draws, conjugate, applicable_records(draws))
    usable = [symmetry for symmetry in symmetries if symmetry.can_relabel]
    if not usable:
        raise ValueError(_why_none_is_usable(symmetries, draws))

    result = drop_records(draws.idata, [symmetry.layout for symmetry in usable])
    # Of several mixtures, `by` sorts the one that it belongs to.
    owners = (s for s in usable if by in {*s.layout.names, *GroupPermuter(s).deterministics})
    to_sort = next(owners, usable[0]) if by else None
    for symmetry in usable:
        if symmetry is to_sort:
            rule = Rule("order", by)
        else:
            rule = Rule(method or default_method(symmetry))
        result, name = apply_rule(result, symmetry, rule)
        after = Draws.unchecked(result, draws.model)
        if reason := batch_switching(symmetry, after):
            raise ValueError(f"Cannot relabel {symmetry.layout.names}: {reason}.")
        for reason in _reasons_to_warn(symmetry, after, result[name].attrs):
            warnings.warn(reason, stacklevel=2)
    return result


def relabel_new_draws(
    idata: xr.DataTree, model: pm.Model, conjugate: ConjugateMixture | None, check_chains: bool
) -> tuple[xr.DataTree, list[Reason]]:
    """Relabel what a sampler has just returned, and say what failed and which chains disagree.

    `conjugate` is the mixture that the compiled sampler drew from, whose draws need no checks.
    """
    model = _plain_if_possible(model)
    if conjugate is None and not labels_may_switch(model):
        return idata, []
    posterior = idata["posterior"].to_dataset() if conjugate else read_posterior(idata, model)
    labeling = consistent_labels(Draws(posterior, model, idata), conjugate)
    idata = labeling.draws.idata
    reasons = [f"Relabelling failed: {s.reason}." for s, _ in labeling.symmetries if s.reason]
    if check_chains:
        reasons += [chain_disagreement(idata[n].attrs) for _, n in labeling.symmetries if n]
    return idata, list(filter(None, reasons))


def may_need_relabeling(model: pm.Model) -> bool:
    """Tell whether `relabel_new_draws` would read the draws."""
    return labels_may_switch(_plain_if_possible(model))


def _plain_if_possible(model: pm.Model) -> pm.Model:
    """Let a `pymc.dims` model that cannot be translated be sampled all the same."""
    try:
        return plain_model(model)
    except NotImplementedError:
        return model


def _why_none_is_usable(symmetries: list[Symmetry], draws: Draws) -> Reason:
    if not symmetries:
        return (
            "The model has no mixture whose components have parameters of their own that could "
            "switch. If it is written in a way that the graph does not show, pass var_names=, "
            f"choosing from {draws.free}."
        )
    symmetry, inputs = symmetries[0], factor_inputs(draws.model)
    moving = symmetry.layout.names
    if symmetry.immovable:
        cause = f"the weights cannot be reordered by permuting {list(symmetry.immovable)}"
    elif symmetry.asymmetric_factors:
        cause = "swapping components changes " + ", and ".join(
            f"the prior or the transform of {name!r}"
            if name in moving
            else f"the density of {name!r}, which uses {inputs[name]}"
            for name in symmetry.asymmetric_factors
        )
    else:
        cause = "no two components have the same kinds of parameters"
    return (
        f"Cannot relabel {moving}: {cause}. The components are not exchangeable, so permuted "
        "draws would not be draws from this posterior. Sort the quantities that you need, or give "
        "all components the same prior. If the variables are the wrong ones, pass var_names=."
    )


def _reasons_to_warn(symmetry: Symmetry, after: Draws, attrs: Mapping) -> Iterator[Reason]:
    """Yield what the user should know of a relabelling whose record has these attributes."""
    if attrs["n_permuted"] and (names := GroupPermuter(symmetry).unmoved_extras()):
        yield (
            f"The model does not know {names}, so they were not relabelled. If they depend on "
            "the labels, compute them again from the result."
        )
    if names := blended_parameters(symmetry, after.load(symmetry.layout.parameters)):
        safest = "stephens" if symmetry.has_densities else "pra"
        advice = "" if attrs["method"] == safest else f"method={safest!r} or "
        yield (
            f"Method {attrs['method']!r} made the labels worse: it mixes up components that the "
            f"input kept apart in {names}. Try {advice}by= with a variable in which they differ."
        )
    if reason := chain_disagreement(attrs):
        yield reason
