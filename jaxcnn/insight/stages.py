"""A deep network as a few stages: those of its `PoolStages`, or runs of maps of one size."""

from itertools import groupby
from typing import NamedTuple

from jaxcnn.model.backbone import pools_stages
from jaxcnn.model.graph import all_nodes, to_graph, trunk
from jaxcnn.model.summary import LayerSummary, summarize
from jaxcnn.run.run import Run

MOST_LAYERS = 40  # that are shown one by one


class Stage(NamedTuple):
    number: int  # from 1
    rows: list[LayerSummary]  # in the order of the work, so that the last gives its output


def stages_of(run: Run) -> list[Stage]:
    """Empty for a network that is small enough to show whole."""
    rows = {row.node.name: row for row in summarize(run.model, run.input_shape)}
    if len(rows) <= MOST_LAYERS:
        return []
    graph = to_graph(run.model)
    if pools_stages(run.model):
        *before, pool, norm, dense = graph
        first, *others = pool.branches
        parts = [(*before, *first), *others, (pool, norm, dense)]
    else:
        sizes = groupby(trunk(graph), lambda node: rows[node.name].output_shape[:-1])
        parts = [tuple(nodes) for _, nodes in sizes]
    groups: list[list[LayerSummary]] = [[]]
    for nodes in parts:
        if any(row.params for row in groups[-1]):  # Standardising the image is no stage of its own.
            groups.append([])
        for node in nodes:
            groups[-1] += [rows[x.name] for x in ([node] if node.is_chain else all_nodes((node,)))]
    return [Stage(number, group) for number, group in enumerate(groups, start=1)]
