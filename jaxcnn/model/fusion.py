"""The fusion plan: a model's layers, gathered into the groups that one CPU kernel computes."""

from dataclasses import dataclass, replace
from math import prod

from jaxcnn import layers
from jaxcnn.layers.base import Layer
from jaxcnn.model.graph import Graph, Node
from jaxcnn.ops.cpu import Epilogue
from jaxcnn.ops.geometry import pair

# Exact types throughout: a user's subclass may compute something else.
CONVOLUTIONS = layers.Conv, layers.Dense, layers.Whiten
_WITH_EPILOGUE = *CONVOLUTIONS, layers.BatchNorm, layers.LayerScale
_ACTIVATIONS = {
    layers.Relu(): "relu", layers.Sigmoid(): "sigmoid", layers.Tanh(): "tanh",
    layers.Gelu(): "gelu", layers.Gelu(exact=True): "exact_gelu", layers.Silu(): "silu",
    layers.HardSigmoid(): "hard_sigmoid", layers.HardSwish(): "hard_swish",
}  # fmt: skip
_NOTHING = Epilogue()
_LARGEST_POOL = 16  # pixels; a fused pool's code grows with its window


@dataclass(frozen=True)
class Step:
    """A node, and the `epilogue` of later layers that its kernel also computes."""

    node: Node
    epilogue: Epilogue = _NOTHING
    branches: tuple[Plan, ...] = ()
    adds_in_body: bool = False  # It is a Residual whose body's last step adds the shortcut.
    forks: bool = False  # It is the convolution that begins such a body.
    measures: bool = False  # It is a convolution that takes the moments for the next batch norm.


Plan = tuple[Step, ...]


def fuse(graph: Graph) -> Plan:
    """Make the plan of a graph.

    >>> from jaxcnn import parse_model
    >>> from jaxcnn.model.graph import to_graph
    >>> conv, dense = fuse(to_graph(parse_model("Conv(8, 3), Relu(), MaxPool(2), Dense(10)")))
    >>> conv.epilogue.activation, conv.epilogue.max_pool
    ('relu', (2, 2))
    """
    plan: list[Step] = []
    for node in graph:
        if plan and (longer := _extended(plan[-1], node.layer)):
            plan[-1] = longer
            continue
        step = Step(node, branches=tuple(map(fuse, node.branches)))
        if type(node.layer) is layers.Residual:
            step = _with_shortcut_in_body(step)
        elif type(node.layer) is layers.BatchNorm and plan and not node.frozen:
            plan[-1] = replace(plan[-1], measures=type(plan[-1].node.layer) in CONVOLUTIONS)
        plan.append(step)
    return tuple(plan)


def all_steps(plan: Plan) -> list[Step]:
    return [x for step in plan for x in (*all_steps(sum(step.branches, ())), step)]


def _extended(step: Step, layer: Layer) -> Step | None:
    """The step with one more layer in its epilogue, if that can be done."""
    if step.adds_in_body:
        last = _extended(step.branches[0][-1], layer)
        return last and _ending_with(step, last)
    kind, epilogue = type(step.node.layer), step.epilogue
    if kind not in _WITH_EPILOGUE or epilogue.mean_pool != (1, 1):
        return None
    if layer in _ACTIVATIONS and epilogue.activation == "identity":
        return replace(step, epilogue=replace(epilogue, activation=_ACTIVATIONS[layer]))
    if kind is layers.Conv and not epilogue.shortcut and epilogue.pool == (1, 1):
        # ReLU keeps the order of values, so it can wait until a max pool has dropped most of them.
        can_wait = epilogue.activation in ("identity", "relu")
        if can_wait and (size := _side_by_side(layer, layers.MaxPool)):
            return replace(step, epilogue=replace(epilogue, max_pool=size))
        if size := _side_by_side(layer, layers.MeanPool):
            return replace(step, epilogue=replace(epilogue, mean_pool=size))
    return None


def _side_by_side(
    layer: Layer, kind: type[layers.MaxPool | layers.MeanPool]
) -> tuple[int, int] | None:
    """The window of a small pool of this kind that has no overlaps, gaps or padding."""
    if type(layer) is not kind or not isinstance(layer, kind):
        return None
    size, is_unpadded = pair(layer.size), layer.padding in ("valid", 0)
    is_plain = is_unpadded and pair(layer.stride or size) == size and prod(size) <= _LARGEST_POOL
    return size if is_plain else None


def _with_shortcut_in_body(residual: Step) -> Step:
    body, shortcut = residual.branches
    if not body or type(body[-1].node.layer) not in _WITH_EPILOGUE or body[-1].epilogue != _NOTHING:
        return residual
    first = replace(body[0], forks=type(body[0].node.layer) is layers.Conv)
    residual = replace(residual, branches=((first, *body[1:]), shortcut))
    return _ending_with(residual, replace(body[-1], epilogue=Epilogue(shortcut=True)))


def _ending_with(residual: Step, last: Step) -> Step:
    body, shortcut = residual.branches
    return replace(residual, branches=((*body[:-1], last), shortcut), adds_in_body=True)
