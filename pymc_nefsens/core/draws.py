"""The one object that holds posterior draws together with their model."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise, product
from typing import Any, Self

import numpy as np
import pymc as pm
import xarray as xr
from pymc.distributions.transforms import CircularTransform

from pymc_nefsens.core.coordinates import SAMPLE_DIMS, in_model_order, same_draws
from pymc_nefsens.core.graph.density import JointDensity, PriorsOnly
from pymc_nefsens.core.graph.dims import plain_model
from pymc_nefsens.core.graph.variables import move_off_edges, transformed_names
from pymc_nefsens.core.memory import BLOCK_VALUES, MEMORY_VALUES, block_slices
from pymc_nefsens.core.names import as_index
from pymc_nefsens.core.reading import read_posterior, read_unconstrained, require_finite
from pymc_nefsens.core.reasons import Reason
from pymc_nefsens.core.values import (
    Values,
    count_draws,
    flatten,
    flatten_draws,
    in_memory,
    spaced_positions,
    take_draws,
)

_NO_LIKELIHOOD = (
    "only the priors were given, so the draws could not be tested against a model, and nothing can "
    "be refitted"
)


class Labeling:
    """The rule that picks one of several equivalent versions of each draw.

    A posterior may be symmetric, as a mixture's is under permutations of its labels. Estimates then
    depend on such a rule. This base class stands for a posterior without any symmetry.
    """

    @property
    def reasons(self) -> Mapping[str, Reason]:
        """The variables whose labels cannot be relied on, and why."""
        return {}

    @property
    def periods(self) -> Mapping[str, float]:
        """The variables that the rule treats as angles, with the length of one turn."""
        return {}

    def apply(self, idata: xr.DataTree, model: pm.Model) -> xr.DataTree:
        """Label other draws by the same rule. Their `model` may have another prior."""
        return idata

    def undo(self, values: Values, rng: np.random.Generator) -> Values:
        """Pick a version of each draw at random, so that they represent the whole posterior."""
        return values

    def shuffled_posterior(self, rng: np.random.Generator) -> xr.Dataset:
        """Return all the draws with random labels, to show what depends on those in `reasons`."""
        raise NotImplementedError


@dataclass(eq=False)
class Draws:
    """Posterior draws with their model. Nothing is loaded from Dask before it is asked for.

    A position counts draws chain after chain, as the leading axis of `Values` does.
    """

    #: With `chain` and `draw` first, and then the model's dimensions in the model's order.
    posterior: xr.Dataset
    model: pm.Model
    #: The tree that the posterior came from, with the sampler's statistics.
    idata: xr.DataTree = field(default_factory=xr.DataTree)
    labeling: Labeling = field(default_factory=Labeling)
    #: Returns the share of the posterior in modes that no draw visited, under a model with another
    #: prior or, given None, under this one. Only a model whose modes can be searched for has it.
    missed_share: Callable[[pm.Model | None], float] | None = None
    #: The labels of the chains and draws that were selected from `idata`.
    selection: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.free = [rv.name for rv in self.model.free_RVs]
        self.shape = tuple(self.posterior.sizes[dim] for dim in SAMPLE_DIMS)
        self.chains, self.length = self.shape
        self.size = self.chains * self.length
        self.is_lazy = any(variable.chunks for variable in self.posterior.variables.values())
        self._thinned: dict[tuple, xr.Dataset] = {}

    @classmethod
    def read(cls, idata: xr.DataTree, model: pm.Model) -> Self:
        """Return a user's draws, or raise an error if they cannot be the model's."""
        model = plain_model(model)
        return cls(read_posterior(idata, model), model, idata)

    @classmethod
    def unchecked(cls, idata: xr.DataTree, model: pm.Model) -> Self:
        """Return draws that are known to be the model's."""
        posterior = idata["posterior"].to_dataset().transpose(*SAMPLE_DIMS, ...)
        return cls(in_model_order(posterior, model), model, idata)

    def select(self, coords: Mapping[str, Any] | None) -> Self:
        """Return the chains and draws that ArviZ's `coords` names. Other dimensions are ignored."""
        selection = {d: as_index(c) for d, c in (coords or {}).items() if d in SAMPLE_DIMS}
        if not selection:
            return self
        selected = replace(self, posterior=self.posterior.sel(selection), selection=selection)
        if not selected.size:
            raise ValueError(f"coords={selection} selects no draws.")
        return selected

    def with_values(self, values: Values) -> "Draws":
        """Return other values of some variables as one chain, with these draws' dimensions."""
        variables = {name: (self.posterior[name].dims, v[None]) for name, v in values.items()}
        posterior = self.posterior.drop_dims(SAMPLE_DIMS).assign(variables)
        return Draws(
            posterior.assign_coords(chain=[0], draw=range(count_draws(values))), self.model
        )

    def load(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        """Return all draws of some variables."""
        return {name: flatten(self.posterior.variables[name]) for name in names}

    def at(
        self, positions: np.ndarray, names: Iterable[str] | None = None
    ) -> dict[str, np.ndarray]:
        """Return the draws at some positions, by default of the free variables."""
        index = tuple(xr.Variable("__point__", axis) for axis in np.divmod(positions, self.length))
        variables = self.posterior.variables
        points = {name: variables[name][index] for name in (self.free if names is None else names)}
        if self.is_lazy:
            points = dict(in_memory(xr.Dataset(points)).variables)  # type: ignore[arg-type]
        return {name: variable.values for name, variable in points.items()}

    def thin(self, names: Iterable[str], count: int) -> dict[str, np.ndarray]:
        """Return about `count` draws of some variables: every nth draw of each chain."""
        names, step = tuple(names), max(1, self.size // count)
        if (key := (names, step)) not in self._thinned:
            part = self.posterior[list(names)]
            part = part.isel(draw=slice(None, None, step), missing_dims="ignore")
            self._thinned[key] = in_memory(part)
        return flatten_draws(self._thinned[key])

    @cached_property
    def test_points(self) -> Values:
        """A few draws, moved off the edges of their spaces, at which to try the model's graphs."""
        # They move towards the mean of 16 draws, of which 4 are kept.
        values = move_off_edges(self.model, self.at(spaced_positions(self.size, 16)))
        return take_draws(values, np.s_[::5])

    def blocks(self, names: Collection[str], width: int = 0) -> Iterator[tuple[slice, Values]]:
        """Yield the positions and values of all draws, in blocks. Those of Dask lie within a chain.

        The variables `names` come with any transformed values of theirs. `width` is how many more
        numbers the caller holds per draw. A Dask chunk is read only once, unless it is very large.
        """
        names = list(names) or self.free[:1]
        variables = {name: self.posterior.variables[name] for name in names}
        for name, transformed in transformed_names(self.model).items():
            if name in names:
                group = self.unconstrained if transformed in self.unconstrained else self.posterior
                if transformed in group:
                    variables[transformed] = group.variables[transformed]
        per_draw = sum(variable.size for variable in variables.values()) // self.size
        if all(_can_join(variable) for variable in variables.values()):
            # A search reads the draws hundreds of times, so this case does without xarray.
            joined = {name: flatten(variable) for name, variable in variables.items()}
            for part in block_slices(self.size, per_draw + width, BLOCK_VALUES):
                yield part, take_draws(joined, part)
            return
        lazy = [name for name, variable in variables.items() if variable.chunks]
        chunks = [slice(0, self.length)]
        if lazy:
            # Follow the Dask chunks of the largest variable, and split any that would not fit.
            largest = max((variables[name] for name in lazy), key=lambda variable: variable.size)
            ends = np.cumsum((0, *largest.chunksizes["draw"])).tolist()
            chunks = [
                slice(start + part.start, start + part.stop)
                for start, stop in pairwise(ends)
                for part in block_slices(stop - start, per_draw, MEMORY_VALUES)
            ]
        for chain, chunk in product(range(self.chains), chunks):
            loaded = in_memory(xr.Dataset({n: v[chain, chunk] for n, v in variables.items()}))
            arrays = {name: loaded.variables[name].values for name in variables}
            for name in set(lazy).intersection(self.free):
                require_finite(name, arrays[name][None], chain, chunk.start)
            first = chain * self.length + chunk.start
            for part in block_slices(chunk.stop - chunk.start, per_draw + width, BLOCK_VALUES):
                # A view would keep the whole chunk alive.
                values = {n: np.array(a[part], copy=bool(lazy) or None) for n, a in arrays.items()}
                yield slice(first + part.start, first + part.stop), values
            del loaded, arrays  # Before the next chunk is read.

    @cached_property
    def unconstrained(self) -> xr.Dataset:
        """The transformed values, such as `w_simplex__`, that came with the draws."""
        if "posterior" not in self.idata.children:
            return xr.Dataset()
        stored = read_unconstrained(self.idata, self.model)
        return stored.sel(self.selection) if stored and self.selection else stored

    @cached_property
    def density(self) -> JointDensity:
        """The model's whole log-density."""
        return JointDensity(self.model, self.at(np.zeros(1, int)))

    @property
    def caveat(self) -> Reason:
        """What every result from these draws has to take on trust, if anything."""
        return _NO_LIKELIHOOD if isinstance(self.model, PriorsOnly) else ""

    @cached_property
    def periods(self) -> dict[str, float]:
        """The free variables that lie on a circle, each with the length of one turn."""
        transforms = self.model.rvs_to_transforms.items()
        angles = [
            rv.name for rv, transform in transforms if isinstance(transform, CircularTransform)
        ]
        return {**dict.fromkeys(angles, 2 * np.pi), **self.labeling.periods}

    def sample_stats(self) -> xr.Dataset:
        """Return the sampler's statistics of these draws, or none if they cannot be matched."""
        if "sample_stats" not in self.idata.children:
            return xr.Dataset()
        stats = same_draws(self.idata["sample_stats"].to_dataset(), self.posterior)
        return xr.Dataset() if stats is None else stats.transpose(*SAMPLE_DIMS, ...)

    def divergences(self) -> tuple[int, float]:
        """Return the number and the share of draws at which any step method diverged."""
        # Statistics that cannot be matched to these draws still tell how the sampler fared.
        stats = self.sample_stats() or self.idata.children.get("sample_stats", xr.Dataset())
        if "diverging" not in stats:
            return 0, 0.0
        diverging = stats["diverging"].astype(bool)
        diverging = diverging.any([dim for dim in diverging.dims if dim not in SAMPLE_DIMS])
        return int(diverging.sum()), float(diverging.mean())


def _can_join(variable: xr.Variable) -> bool:
    """Tell whether a variable is in memory, and its chains can be joined at little cost."""
    data = variable.data
    return isinstance(data, np.ndarray) and (data.flags.c_contiguous or data.size <= BLOCK_VALUES)
