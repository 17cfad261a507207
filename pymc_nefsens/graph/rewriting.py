"""Rewrites that make a graph stable, and quick to evaluate with NumPy."""

from collections.abc import Callable, Sequence

import numpy as np
import pytensor
import pytensor.scalar as ps
from pytensor.compile import optdb
from pytensor.graph import Apply, FunctionGraph, Op, Variable, node_rewriter
from pytensor.graph.rewriting.basic import MergeOptimizer, in2out
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.tensor.elemwise import Elemwise
from scipy import special


def simplified(outputs: Sequence[Variable]) -> list[Variable]:
    """Return numerically stable graphs, in which a failed parameter check gives -inf."""
    graph = FunctionGraph(outputs=list(outputs), clone=True, copy_inputs=False)
    query = RewriteDatabaseQuery(
        include=["ShapeOpt", "canonicalize", "stabilize", "local_check_parameter_to_ninf_switch"]
    )
    # Without this, folding a constant would call the C compiler.
    with pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"):
        optdb.query(query).rewrite(graph)
    return list(graph.outputs)


def with_array_operations(outputs: Sequence[Variable]) -> list[Variable]:
    """Replace the operations that PyTensor's Python backend runs one element at a time."""
    graph = FunctionGraph(outputs=list(outputs), clone=True, copy_inputs=False)
    MergeOptimizer().rewrite(graph)
    in2out(_use_array_function).rewrite(graph)
    return list(graph.outputs)


class _ArrayFunction(Op):
    """An elementwise operation computed by a NumPy function."""

    __props__ = ("function", "output_type")

    def __init__(self, function: Callable[..., np.ndarray], output_type: object) -> None:
        self.function = function
        self.output_type = output_type

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [self.output_type()])  # type: ignore[operator]

    def perform(self, node: Apply, inputs: list[np.ndarray], storage: list[list]) -> None:
        storage[0][0] = np.asarray(self.function(*inputs), node.outputs[0].dtype)


_ARRAY_FUNCTIONS: dict[type, Callable[..., np.ndarray]] = {
    ps.Second: lambda like, value: np.broadcast_arrays(like, value)[1].copy(),
    ps.Identity: np.copy,
    ps.Clip: np.clip,
    ps.Softplus: lambda x: np.logaddexp(0, x),
    ps.Log1mexp: lambda x: np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    ps.TriGamma: lambda x: special.polygamma(1, x),
}


@node_rewriter([Elemwise])
def _use_array_function(graph: FunctionGraph, node: Apply) -> list[Variable] | None:
    function = _ARRAY_FUNCTIONS.get(type(node.op.scalar_op))
    return [_ArrayFunction(function, node.outputs[0].type)(*node.inputs)] if function else None
