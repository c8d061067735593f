"""Freezing layers, and cutting a model into a backbone and a head. Layers keep their names."""

from collections.abc import Collection
from dataclasses import replace

from jaxcnn.errors import ModelError
from jaxcnn.layers import BatchNorm, Conv, Dense, Layer, PoolStages, Shape
from jaxcnn.model.graph import Graph, Subgraph, all_nodes, to_graph
from jaxcnn.model.summary import summarize


def has_head(graph: Graph) -> bool:
    return bool(_weighted_places(graph))


def head_start(graph: Graph) -> int:
    """The position of the last Dense or Conv, which gives each class its logit."""
    if not (places := _weighted_places(graph)):
        raise ModelError("The model has no last Dense or Conv outside Residual and Parallel.")
    return places[-1]


def split_head(model: Layer) -> tuple[Graph, Graph]:
    """The backbone and the head. A batch norm of pooled stages belongs to the head."""
    place = head_start(graph := to_graph(model))
    place -= [type(node.layer) for node in graph[:place][-2:]] == [PoolStages, BatchNorm]
    return graph[:place], graph[place:]


def pools_stages(model: Layer) -> bool:
    """Whether the model is like those of the recipe `photos`: a linear head on `PoolStages`."""
    return [type(node.layer) for node in to_graph(model)[-3:]] == [PoolStages, BatchNorm, Dense]


def with_frozen(model: Layer, names: str | None) -> Subgraph:
    """Freeze the layers in a list like "conv1,conv2", in which "body" is all but the head."""
    graph, wanted = to_graph(model), {name.strip() for name in (names or "").split(",")} - {""}
    known = [node.name for node in all_nodes(graph)]
    if unknown := wanted - {"body", *known}:
        raise ModelError(
            f"Cannot freeze {min(unknown)!r}. Give body, or some of {', '.join(known)}."
        )
    if "body" in wanted:
        wanted |= {node.name for node in graph[: head_start(graph)]}
    return Subgraph(_marked(graph, wanted, inside=False))


def split_frozen(model: Layer, shape: Shape) -> tuple[Subgraph, Subgraph]:
    """The first layers, whose outputs training cannot change, and the layers after them."""
    rows, graph = summarize(model, shape), to_graph(model)
    constant = (row.node.name for row in rows if row.node.layer.separable and not row.params)
    fixed = {*constant, *(row.node.name for row in rows if row.node.frozen)}
    changes = (any(part.name not in fixed for part in all_nodes((node,))) for node in graph)
    place = next((place for place, does in enumerate(changes) if does), 0)
    return Subgraph(graph[:place]), Subgraph(graph[place:])


def _weighted_places(graph: Graph) -> list[int]:
    return [place for place, node in enumerate(graph) if isinstance(node.layer, Conv | Dense)]


def _marked(graph: Graph, names: Collection[str], inside: bool) -> Graph:
    nodes = []
    for node in graph:
        frozen = inside or node.name in names
        branches = tuple(_marked(branch, names, frozen) for branch in node.branches)
        nodes.append(replace(node, branches=branches, frozen=frozen))
    return tuple(nodes)
