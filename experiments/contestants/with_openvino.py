"""OpenVINO on the export of PyTorch's model, with static shapes, in the faster of its two modes."""

import os
from collections import deque
from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numpy as np
from measuring import cores
from workloads import Workload

from contestants import Contestant, Network, Predict
from contestants.trial import fastest, in_batches

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
import openvino as ov


def prepare(workload: Workload, network: Network, variant: str) -> Contestant:
    core = ov.Core()
    settings = {
        # Left alone, it takes bfloat16 wherever the CPU has that.
        "INFERENCE_PRECISION_HINT": "bf16" if "bfloat16" in variant else "f32",
        "INFERENCE_NUM_THREADS": cores(),
        "ENABLE_HYPER_THREADING": True,
    }
    model = core.read_model(network.onnx_file)

    def compiled(size: int, mode: str) -> Any:
        model.reshape([size, *workload.shape])
        return core.compile_model(model, "CPU", settings | {"PERFORMANCE_HINT": mode})

    def predictor(images: np.ndarray) -> Predict:
        def ways(size: int) -> Iterator[Predict]:
            yield _in_turn(compiled(size, "LATENCY"), size)
            if len(images) > 1:
                yield _side_by_side(compiled(size, "THROUGHPUT"), size)

        return fastest(ways, images)

    return Contestant(None, predictor)


def _in_turn(model: Any, size: int) -> Predict:
    request = model.create_infer_request()
    inputs, outputs = request.get_input_tensor().data, request.get_output_tensor().data

    def forward(images: np.ndarray) -> np.ndarray:
        inputs[:] = images
        # The base class spares the wrapper's conversions, which outlast a small network.
        super(ov.InferRequest, request).infer({}, True, False)
        return outputs.copy()

    return in_batches(forward, size)


def _side_by_side(model: Any, size: int) -> Predict:
    # Not `AsyncInferQueue`, whose callbacks can deadlock when it is freed. With two requests for
    # each stream, none runs dry.
    count = 2 * model.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
    requests = [model.create_infer_request() for _ in range(count)]

    def finish(request: Any) -> np.ndarray:
        request.wait()
        return request.get_output_tensor().data.copy()

    def predict(images: np.ndarray) -> np.ndarray:
        parts, running = [], deque[Any]()
        for i, request in zip(range(0, len(images), size), cycle(requests)):
            if len(running) == count:
                parts.append(finish(running.popleft()))
            request.start_async(images[i : i + size], share_inputs=True)
            running.append(request)
        return np.concatenate([*parts, *map(finish, running)])

    return predict
