"""Evaluate graphs of a model's variables on many draws at once, and remember what was compiled."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import resolve_shapes
from pytensor.compile.mode import Mode
from pytensor.graph import Variable, ancestors, graph_replace, vectorize_graph
from pytensor.link.vm import VMLinker

from pymc_nefsens.graph.rewriting import simplified, with_array_operations

type DrawFunction = Callable[..., list[np.ndarray]]

# Whole arrays of draws go through each operation, so NumPy is fast enough, and compiling with
# Numba or C would take far longer than it saves.
_NUMPY_MODE = Mode(VMLinker(use_cloop=False, c_thunks=False), None)
_MEMORY: WeakKeyDictionary[pm.Model, tuple[list, dict]] = WeakKeyDictionary()


def remembered[T](model: pm.Model, key: Hashable, build: Callable[[], T]) -> T:
    """Return `build()`, calling it once per key for as long as the model keeps its variables.

    What is built must not hold the model, which would then never be freed, nor the current values
    of its `pm.Data`, which may change.
    """
    variables = [*model.named_vars.values(), *model.rvs_to_values.values()]
    known, entries = _MEMORY.get(model, ([], {}))
    if list(map(id, known)) != list(map(id, variables)):
        entries = {}
    _MEMORY[model] = variables, entries
    if key not in entries:
        entries[key] = build()
    return entries[key]


def over_draws(
    model: pm.Model, outputs: Sequence[Variable], inputs: Sequence[Variable] = ()
) -> DrawFunction:
    """Compile graphs of the model's random variables into `function(draws, *values)`.

    `draws` maps the names of free variables to arrays with one leading draw axis, and every
    result has that axis too. A transformed value variable in the graph is looked up there by its
    own name. Observed variables stand for their data. `values` are those of `inputs`, and are the
    same for all draws. A parameter outside its domain gives a log-density of -inf.
    """
    observed = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    drawn = [*model.free_RVs, *model.value_vars]
    used = set(ancestors(outputs, blockers=[*drawn, *observed, *inputs]))
    drawn = [variable for variable in drawn if variable in used]
    names = [variable.name for variable in drawn]

    leaves = {variable: variable.type() for variable in [*drawn, *inputs]}
    data = {rv: rv.type.filter_variable(value) for rv, value in observed.items() if rv in used}
    graphs = simplified(replaced(outputs, data | leaves))
    batched = {
        leaves[variable]: pt.tensor(dtype=variable.dtype, shape=(None, *variable.type.shape))
        for variable in drawn
    }
    function = pytensor.function(
        [*batched.values(), *(leaves[variable] for variable in inputs)],
        with_array_operations(vectorize_graph(graphs, batched)),
        mode=_NUMPY_MODE,
        on_unused_input="ignore",
    )
    dtypes = [variable.dtype for variable in [*drawn, *inputs]]
    ndims = [graph.ndim for graph in graphs]

    def evaluate(draws: Mapping[str, np.ndarray], *values: Any) -> list[np.ndarray]:
        size = len(next(iter(draws.values()))) if draws else 1
        arguments = zip([*(draws[name] for name in names), *values], dtypes, strict=True)
        with np.errstate(all="ignore"):
            results = function(*(np.asarray(value, dtype) for value, dtype in arguments))
        return [
            result
            if result.ndim > ndim and len(result) == size
            else np.broadcast_to(result, (size, *result.shape[result.ndim - ndim :]))
            for result, ndim in zip(results, ndims, strict=True)
        ]

    return evaluate


def replaced(outputs: Sequence[Variable], changes: Mapping[Variable, Variable]) -> list[Variable]:
    """Return the graphs with some variables exchanged, sharing the nodes that do not change."""
    inner = [output for output in outputs if output not in changes]
    rebuilt = iter(graph_replace(inner, dict(changes), strict=False) if inner else [])
    return [changes[output] if output in changes else next(rebuilt) for output in outputs]


def free_shapes(model: pm.Model) -> dict[str, tuple[int, ...]]:
    """Return the shape of one draw of each free variable, under the model's current data."""
    shapes = {rv.name: rv.type.shape for rv in model.free_RVs}
    unknown = [rv for rv in model.free_RVs if None in rv.type.shape]
    if unknown:
        function = remembered(model, "shapes", lambda: _compile_shapes(unknown))
        for rv, shape in zip(unknown, function(), strict=True):
            shapes[rv.name] = tuple(shape.tolist())
    return shapes


def _compile_shapes(variables: Sequence[Variable]) -> Callable[[], list[np.ndarray]]:
    shapes = resolve_shapes([pt.as_tensor(variable.shape) for variable in variables])
    return pytensor.function([], list(shapes), mode="FAST_COMPILE")
