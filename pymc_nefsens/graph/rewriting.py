"""Rewrites that make a graph numerically stable and let it be vectorised."""

from collections.abc import Sequence

import pytensor
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.graph import Apply, FunctionGraph, Variable, node_rewriter
from pytensor.graph.rewriting.basic import MergeOptimizer, in2out
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.ifelse import IfElse

_STABILIZING = ["ShapeOpt", "canonicalize", "stabilize", "local_check_parameter_to_ninf_switch"]


def simplified(outputs: Sequence[Variable]) -> list[Variable]:
    """Return stable graphs of basic operations, in which a failed parameter check gives -inf."""
    graph = FunctionGraph(outputs=list(outputs), clone=True, copy_inputs=False)
    # Without these flags, folding a constant would call the C compiler.
    with pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"):
        optdb.query(RewriteDatabaseQuery(include=_STABILIZING)).rewrite(graph)
        # This comes last, since simplifying the inside of `logsumexp` would undo its care.
        in2out(_open_up, ignore_newtrees=False).rewrite(graph)
    MergeOptimizer().rewrite(graph)
    return list(graph.outputs)


@node_rewriter([OpFromGraph, IfElse])
def _open_up(graph: FunctionGraph, node: Apply) -> list[Variable]:
    """Expose operations that could otherwise be vectorised only by a loop."""
    if isinstance(node.op, OpFromGraph):
        return inline_ofg_node(node)
    condition, *branches = node.inputs
    count = len(node.outputs)
    return [pt.switch(condition, *branches[i::count]) for i in range(count)]
