"""Holding some layers still, and cutting a model in two. Layers keep their names throughout."""

from collections.abc import Collection
from dataclasses import replace

from jaxcnn.errors import ModelError
from jaxcnn.layers import Conv, Dense, Layer, is_fixed
from jaxcnn.model.graph import Graph, Node, Section, all_nodes, to_graph


def head_start(graph: Graph) -> int:
    """Where the head begins: at the last Dense or Conv, which gives each class its output."""
    places = [place for place, node in enumerate(graph) if isinstance(node.layer, Conv | Dense)]
    if not places:
        raise ModelError("The model has no last Dense or Conv outside Residual and Parallel.")
    return places[-1]


def with_frozen(model: Layer, names: str | None) -> Layer:
    """The model with the layers in a list like "conv1,conv2" frozen; "body" is all but the head."""
    wanted = {name.strip() for name in (names or "").split(",")} - {""}
    if not wanted:
        return model
    graph = to_graph(model)
    known = [node.name for node in all_nodes(graph)]
    if unknown := wanted - {"body", *known}:
        raise ModelError(
            f"Cannot freeze {min(unknown)!r}. Give body, or some of {', '.join(known)}."
        )
    if "body" in wanted:
        wanted |= {node.name for node in all_nodes(graph[: head_start(graph)])}
    return Section(_marked(graph, wanted, inside=False))


def cut_after_fixed(model: Layer) -> tuple[Section, Section]:
    """The first layers, whose outputs for an image training never changes; and the rest."""

    def changes(node: Node) -> bool:
        return not all(part.frozen or is_fixed(part.layer) for part in all_nodes((node,)))

    graph = to_graph(model)
    place = next((place for place, node in enumerate(graph) if changes(node)), 0)
    return Section(graph[:place]), Section(graph[place:])


def _marked(graph: Graph, names: Collection[str], inside: bool) -> Graph:
    nodes = []
    for node in graph:
        frozen = inside or node.name in names
        branches = tuple(_marked(branch, names, frozen) for branch in node.branches)
        nodes.append(replace(node, branches=branches, frozen=frozen))
    return tuple(nodes)
