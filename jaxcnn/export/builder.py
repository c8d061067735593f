"""An ONNX graph, built node by node."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

TO_CHANNELS_FIRST, TO_CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


@dataclass(frozen=True)
class Tensor:
    """A value that depends on the images; any other is a NumPy array."""

    name: str
    channels_first: bool = False  # ONNX convolves NCHW, so images stay so for as long as they can.


class Builder:
    def __init__(self, images: Tensor) -> None:
        self.images = images
        self.nodes: list[Any] = []
        self.constants: dict[str, Any] = {}
        self._outputs: dict[bytes, str] = {}
        self._taken = 0, 0  # nodes and constants

    def add(
        self, kind: str, *inputs: Any, channels_first: bool = False, **attributes: Any
    ) -> Tensor:
        """A node that takes and gives four-dimensional arrays in the order that is asked for."""
        names = [self._name(value, channels_first) for value in inputs]
        return Tensor(self._node(kind, names, attributes), channels_first)

    def shape(self, sizes: tuple) -> Any:
        """A shape in which any size that is no number is the batch's."""
        if all(isinstance(size, int) for size in sizes):
            return np.array(sizes, np.int64)
        batch = self.add("Shape", self.images, end=1)
        pieces = (self.shape((size,)) if isinstance(size, int) else batch for size in sizes)
        return self.add("Concat", *pieces, axis=0)

    def _name(self, value: Any, channels_first: bool) -> str:
        if isinstance(value, Tensor):
            if value.channels_first == channels_first:
                return value.name
            order = TO_CHANNELS_FIRST if channels_first else TO_CHANNELS_LAST
            return self._node("Transpose", [value.name], {"perm": order})
        array = np.asarray(value)
        array = array.transpose(TO_CHANNELS_FIRST) if channels_first and array.ndim == 4 else array
        # Named by content, so that test-time augmentation does not repeat the weights.
        digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes())
        name = f"constant_{digest.hexdigest()[:16]}"
        self.constants.setdefault(name, numpy_helper.from_array(array, name))
        return name

    def _node(self, kind: str, inputs: list[str], attributes: dict[str, Any]) -> str:
        """What is in the graph already is not computed twice."""
        node = helper.make_node(kind, inputs, [], **attributes)
        if (key := node.SerializeToString()) not in self._outputs:
            node.name = self._outputs[key] = f"{kind.lower()}_{len(self.nodes)}"
            node.output.append(node.name)
            self.nodes.append(node)
        return self._outputs[key]

    def take(self, name: str, value: Tensor, width: int) -> Any:
        """What has been added since the last call, as a graph with `value` as its output `name`."""
        self.nodes.append(helper.make_node("Identity", [value.name], [name], name))
        nodes, constants = (
            self.nodes[self._taken[0] :],
            [*self.constants.values()][self._taken[1] :],
        )
        self._taken = len(self.nodes), len(self.constants)
        output = helper.make_tensor_value_info(name, TensorProto.FLOAT, ("batch", width))
        return helper.make_graph(nodes, "jaxcnn", [], [output], constants)
