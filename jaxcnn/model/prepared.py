"""A trained model rewritten for prediction, with all work on the weights done beforehand."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
from jax import Array, lax

from jaxcnn.layers import BatchNorm, Conv, Dense, Layer, LayerScale
from jaxcnn.layers.base import Shape
from jaxcnn.model.core import Tree, constrain, forward, only
from jaxcnn.model.fusion import all_steps, fuse
from jaxcnn.model.graph import Graph, Node, all_nodes, to_graph
from jaxcnn.model.kernels import convolution
from jaxcnn.model.summary import summarize
from jaxcnn.ops.reference import per_channel


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Prepared:
    """Call it on float NHWC images for what `apply` gives outside training."""

    params: Tree
    state: Tree
    graph: Graph = field(metadata={"static": True})
    tuned: bool = field(metadata={"static": True})

    def __call__(self, images: Array, **options: Any) -> Array:
        return forward(self.graph, self.params, self.state, images, self.tuned, **options)[0]


@partial(jax.jit, static_argnames=("model", "shape", "tuned", "dtype"))
def prepare(
    model: Layer, params: Tree, state: Tree, shape: Shape, tuned: bool, dtype: str = "float32"
) -> Prepared:
    """Fold batch norms into convolutions; if `tuned`, pack filters for batches of `shape`."""
    names = {node.name for node in all_nodes(to_graph(model))}
    params, state = constrain(model, only(names, params), state), only(names, state)
    graph = _fold(to_graph(model), params, state)
    inputs = {row.node.name: row.input_shape for row in summarize(model, shape[1:])}
    for step in all_steps(fuse(graph) if tuned else ()):
        if type(step.node.layer) in (Conv, Dense):
            own = params[step.node.name] = dict(params[step.node.name])
            batch = shape[0], *inputs[step.node.name]
            operation = convolution(step, batch, "b" in own, dtype == "bfloat16")
            own["packed"] = operation.pack(own.pop("w"))
    return Prepared(params, state, graph, tuned)


def _fold(graph: Graph, params: Tree, state: Tree) -> Graph:
    """The graph without the scalings that follow a convolution. Moves them in `params` too."""
    nodes: list[Node] = []
    for node in graph:
        layer = node.layer
        if type(layer) is Conv:  # Its absent connections are zeros by now.
            nodes.append(replace(node, layer=replace(layer, connections=None)))
        elif type(layer) is BatchNorm and nodes and type(nodes[-1].layer) is Conv:
            conv, norm, seen = params[nodes[-1].name], params.pop(node.name), state.pop(node.name)
            scale = norm["gain"] * lax.rsqrt(seen["variance"] + layer.epsilon)
            params[nodes[-1].name] = {
                "w": conv["w"] * scale[None, None, None],
                "b": (conv.get("b", 0) - seen["mean"]) * scale + norm["b"],
            }
        elif type(layer) is LayerScale and nodes and type(nodes[-1].layer) is Conv:
            gain, conv = params.pop(node.name)["gain"], params[nodes[-1].name]
            params[nodes[-1].name] = {name: x * per_channel(gain, x) for name, x in conv.items()}
        else:
            branches = tuple(_fold(branch, params, state) for branch in node.branches)
            nodes.append(replace(node, branches=branches))
    return tuple(nodes)
