"""ONNX Runtime on the export of PyTorch's model, with static shapes and every optimisation."""

import os
from collections.abc import Iterator
from functools import partial

from measuring import cores
from workloads import Workload

from contestants import Contestant, Network, Predict
from contestants.trial import fastest, in_batches

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime as ort


def prepare(workload: Workload, network: Network, variant: str) -> Contestant:
    def ways(size: int) -> Iterator[Predict]:
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.intra_op_num_threads = cores()  # Its default ignores `taskset`.
        options.add_free_dimension_override_by_name("batch", size)
        session = ort.InferenceSession(network.onnx_file, options, ["CPUExecutionProvider"])
        yield in_batches(lambda images: session.run(None, {"images": images})[0], size)

    return Contestant(None, partial(fastest, ways))
