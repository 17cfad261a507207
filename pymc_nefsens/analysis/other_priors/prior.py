"""One new prior, checked against the model and its draws."""

from collections.abc import Callable
from functools import cached_property
from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import Ordered
from pytensor.graph import Variable, ancestors

from pymc_nefsens.analysis.other_priors.scale import Scale, underlying_variable
from pymc_nefsens.analysis.other_priors.support import (
    Ends,
    Support,
    added_links,
    interval_transform,
    refit_transform,
    tied_space,
    usual_transform,
)
from pymc_nefsens.core.compat.pymc import PartialObservedRV
from pymc_nefsens.core.compat.pymc.signatures import is_distribution
from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.graph.copying import Replacement
from pymc_nefsens.core.graph.density import has_atom
from pymc_nefsens.core.graph.evaluation import compile_over_draws
from pymc_nefsens.core.graph.factors import factor_inputs, log_density_graph, log_factor
from pymc_nefsens.core.graph.patterns import is_noise
from pymc_nefsens.core.graph.printing import describe_distribution
from pymc_nefsens.core.graph.traversal import substitute, upstream
from pymc_nefsens.core.graph.variables import broadcast_prior, free_inputs, transformed_graph
from pymc_nefsens.core.names import unknown_name
from pymc_nefsens.core.values import Values, count_draws, spaced_positions, take_draws

#: Supports are compared this many posterior sd from the draws, and at the ends of either.
_PROBED_SDS = np.linspace(-20, 20, 81)
_PROBED_COUNTS = np.unique(np.r_[np.arange(100), np.geomspace(100, 1e6, 100).astype(int)])


def free_variable(model: pm.Model, name: str) -> str:
    """Return the free variable whose prior is replaced when the variable `name` is given one."""
    known = [variable.name for variable in (*model.free_RVs, *model.deterministics)]
    if name not in known:
        raise unknown_name("free variable or Deterministic", name, known)
    free = name if model[name] in model.free_RVs else underlying_variable(model, name)
    if isinstance(model[free].owner.op, PartialObservedRV):
        raise ValueError(f"{name!r} holds imputed data, whose distribution is the likelihood.")
    return free


class NewPrior:
    """A `distribution` for the variable `name`, in place of the present prior of `free`.

    `model` is that of the draws, or a copy with other numbers. The distribution may depend on
    variables of either, which are matched by name.
    """

    def __init__(self, model: pm.Model, draws: Draws, name: str, distribution: Variable) -> None:
        self.model, self.name, self.free = model, name, free_variable(model, name)
        self._points = draws.test_points
        self._values = draws.at(spaced_positions(draws.size, 200), [self.free])[self.free]
        self._given, self._shape = distribution, self._values.shape[1:]
        rv = model[self.free]
        self.distribution = broadcast_prior(model, name, self._in_model(distribution), self._shape)
        self._require_same_kind()
        self._old_support = Support(model, rv, self._shape)
        self._support = Support(model, self.distribution, self._shape)
        self._old_ends = self._old_support.ends(self._points)
        self._ends = self._support.ends(self._points)
        self._logp = self._log_density_graph()
        self._scale = None
        if name != self.free:
            self._scale = Scale(model, name, self.free, self._old_ends, self._values)
            self._require_within_range(self._scale)
            self._logp = self._on_free_scale(self._scale)
        #: The free variables in the new density.
        self.variables = {self.free, *free_inputs(model, [self._logp])}
        self._total = compile_over_draws(model, [self._logp.sum(), transformed_graph(model, rv)])
        #: Whether it has mass where the present prior has none.
        self.is_wider = self._is_wider_at_probes() or self._has_wider_bounds(draws)

    def log_density(self, values: Values) -> np.ndarray:
        """Return the free variable's new log-density. It is -inf where an ordering is broken."""
        with np.errstate(all="ignore"):
            logp, transformed = self._total(values)
        is_outside = np.isnan(transformed).reshape(len(logp), -1).any(1)
        return np.where(is_outside | np.isnan(logp), -np.inf, logp)

    def replacement(self) -> Replacement:
        """Return what takes the present prior's place in a model that is to be sampled."""
        model, rv = self.model, self.model[self.free]
        distribution, potential = self.distribution, None
        usual = usual_transform(distribution)
        if self._scale:
            distribution, potential = pm.Flat.dist(size=self._shape), self._logp
            usual = interval_transform(*(end[0] for end in self._free_ends))
        transform = refit_transform(model, rv, usual, self._free_ends, self.is_wider)
        # PyMC's own start would have equal elements, or take no notice of a Potential.
        start = None
        if self._scale or any(isinstance(link, Ordered) for link in added_links(model, rv)):
            if (possible := np.isfinite(self.log_density(self._points))).any():
                start = self._points[self.free][possible.argmax()].astype(rv.dtype)
            elif transform is not None:
                start = transform.backward(-pt.ones(self._shape), *distribution.owner.inputs)
        return Replacement(distribution, transform, start, potential)

    def _error(self, cause: str) -> ValueError:
        prior = describe_distribution(self._given)
        return ValueError(f"{prior} cannot be the prior of {self.name!r}: {cause}.")

    def _in_model(self, distribution: Variable) -> Variable:
        """Return the distribution in terms of this model's variables."""
        model, inputs = self.model, distribution.owner.inputs
        named = [v for v in ancestors(inputs) if v.name in model.named_vars]
        used = list(ancestors(inputs, blockers=named))
        if strangers := [v.name for v in used if v.name and is_distribution(v) and v not in named]:
            raise self._error(f"it depends on {strangers[0]!r}, which the model does not have")
        changes = {v: model[v.name] for v in named if v in used and v is not model[v.name]}
        # A variable from pymc.dims enters through its `values`, and the model here is a plain copy.
        for variable in used:
            for source in variable.owner.inputs if variable.owner and variable not in named else ():
                if hasattr(source.type, "dims"):
                    if source not in changes:
                        raise self._error("compute with the .values of variables from pymc.dims")
                    changes[variable] = changes[source]
        return substitute([distribution], changes)[0]

    def _require_same_kind(self) -> None:
        old, new = self.model[self.free], self.distribution
        kinds = [
            "continuous" if v.dtype.startswith("float") else "discrete"
            for v in (new, self.model[self.name])
        ]
        if kinds[0] != kinds[1]:
            raise self._error(f"it is {kinds[0]}, and the variable is {kinds[1]}")
        if kinds[0] == "continuous" and (has_atom(old) or has_atom(new)):
            raise self._error("it or the present prior has a point mass, and so no density")
        spaces = tied_space(new), tied_space(old, self.model.rvs_to_transforms[old])
        if self.name != self.free and any(spaces):
            raise self._error(f"a Deterministic cannot be another scale for {max(spaces)}")
        if spaces[0] != spaces[1]:
            mine, theirs = (space or "unconstrained by each other" for space in spaces)
            raise self._error(f"its support is wrong. Its values are {mine}, and not {theirs}")
        if spaces[0] and new.owner.op.ndim_supp != old.owner.op.ndim_supp:
            raise self._error(f"its support is wrong. It has {spaces[0]} along other axes")

    def _log_density_graph(self, value: Variable | None = None) -> Variable:
        model = self.model
        try:
            value = model[self.name] if value is None else value
            logp = log_density_graph(model, self.distribution, value)
        except NotImplementedError as error:
            raise self._error(f"PyMC has no density for it ({error})") from error
        random = set(model.basic_RVs)
        if any(is_noise(v) and v not in random for v in upstream([logp], random)):
            raise self._error("one of its parameters is random, but no variable of the model")
        return logp

    def _on_free_scale(self, scale: Scale) -> Variable:
        """Add the log-Jacobian, within the domain on which the Deterministic is one-to-one."""
        rv, (lower, upper) = self.model[self.free], scale.domain
        inside = (rv >= lower) & (rv <= upper)
        log_jacobian = pt.where(inside, pt.log(pt.abs(scale.slope)), -np.inf)
        return self._logp + log_jacobian.sum(tuple(range(self._logp.ndim, rv.ndim)))

    @cached_property
    def _free_ends(self) -> Ends:
        """The ends of the new support, on the scale of the free variable."""
        if self._scale is None:
            return self._ends
        return self._scale.preimage(self._ends if self._support.is_fixed else self._scale.range)

    def _with_probes(self, name: str, probes: np.ndarray) -> dict[str, np.ndarray]:
        """Return the test points, once for each of the probes, which are (probe, point, *shape)."""
        values = {n: np.concatenate([x] * len(probes)) for n, x in self._points.items()}
        return values | {name: probes.reshape(-1, *self._shape)}

    def _require_within_range(self, scale: Scale) -> None:
        """Refuse a prior with mass where the Deterministic cannot be, which would be cut off."""
        lower, upper = scale.range
        probes = np.concatenate(
            np.broadcast_arrays(scale.range.neighbors(), self._ends.neighbors())
        )
        # The free variable has the right type, and here stands in for the Deterministic.
        values = self._with_probes(self.free, probes)
        graph = self._log_density_graph(self.model[self.free])
        with np.errstate(all="ignore"):
            [logp] = compile_over_draws(self.model, [graph])(values)
        is_outside = (values[self.free] < lower) | (values[self.free] > upper)
        if (np.isfinite(logp) & _reduce(np.any, is_outside, logp.ndim)).any():
            span = f"from {lower.min():g} to {upper.max():g}"
            raise self._error(f"its support is wrong, since the variable runs {span}. Truncate it")

    def _probes(self) -> np.ndarray:
        """Return values of the free variable at which supports may differ."""
        values, shape = self._values, (count_draws(self._points), *self._shape)
        if tied_space(self.distribution):
            return self._points[self.free][None]
        if values.dtype.kind != "f" or not self.distribution.dtype.startswith("float"):
            offsets = np.multiply.outer(np.r_[_PROBED_COUNTS, -_PROBED_COUNTS], np.ones(shape, int))
            return values[0].astype(int) + offsets
        nearby = values.mean(0) + np.multiply.outer(_PROBED_SDS, np.ones(shape)) * values.std(0)
        unit = Ends(np.zeros(shape), np.ones(shape))
        edges = (ends.neighbors() for ends in (self._old_ends, self._free_ends, unit))
        return np.concatenate([nearby, *(np.broadcast_to(x, (len(x), *shape)) for x in edges)])

    def _is_wider_at_probes(self) -> bool:
        """Tell whether the support grows, and refuse one that the model cannot have."""
        model, rv = self.model, self.model[self.free]
        values = self._with_probes(self.free, self._probes())
        graphs = [self._logp, log_density_graph(model, rv, rv)]
        with np.errstate(all="ignore"):
            new, old = map(np.isfinite, compile_over_draws(model, graphs)(values))
        if not (new.any() or np.isfinite(self.log_density(self._points)).any()):
            raise self._error("it has no finite density. Check its parameters")
        ndim = min(new.ndim, old.ndim)
        is_added = _reduce(np.any, _reduce(np.all, new, ndim) & ~_reduce(np.all, old, ndim), 1)
        if is_added.any():
            self._require_defined_model(take_draws(values, is_added))
        return bool(is_added.any())

    def _require_defined_model(self, added: Values) -> None:
        """Refuse a scale below 0, or a probability above 1, where other factors need them."""
        free, x, (lower, upper) = self.free, added[self.free], self._old_ends
        sides = {
            "below 0": (lower.min() >= 0) & (x < 0) & (x > -1e-5),
            "above 1": (upper.max() <= 1) & (x > 1) & (x < 1 + 1e-5),
        }
        children = [
            n for n, used in factor_inputs(self.model).items() if free in used and n != free
        ]
        for (side, is_past), child in product(sides.items(), children):
            if not (chosen := _reduce(np.all, is_past, 1)).any():
                continue
            with np.errstate(all="ignore"):
                logp = log_factor(self.model, child, take_draws(added, chosen))
            if not np.isfinite(logp).all():
                cause = f"{child!r} has no density where {free!r} is {side}"
                raise self._error(f"its support is wrong, since {cause}. Truncate it")

    def _has_wider_bounds(self, draws: Draws) -> bool:
        """Compare bounds that depend on other variables in every draw, as a few may not show it."""
        if self._old_support.is_fixed and self._support.is_fixed:
            return False
        for _, values in draws.blocks(draws.free):
            old = self._old_support.ends(values)
            new = self._free_ends if self._scale else self._support.ends(values)
            if (new.lower < old.lower).any() or (new.upper > old.upper).any():
                return True
        return False


def _reduce(function: Callable, flags: np.ndarray, ndim: int) -> np.ndarray:
    """Apply `np.any` or `np.all` to the axes after the first `ndim`."""
    return function(flags, axis=tuple(range(ndim, flags.ndim)))
