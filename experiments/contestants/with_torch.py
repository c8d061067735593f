"""PyTorch: channels-last, a fused optimiser, and the data already on the device as floats."""

import warnings
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
import torch
from measuring import cores
from torch import nn
from workloads import CLASSES, Workload

from contestants import LEARNING_RATE, Contestant, Network, Predict, Spec
from contestants.trial import batch_sizes, fastest, in_batches

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# What JAX does by default: the fastest convolution algorithm, and TF32 where there is that.
torch.backends.cudnn.benchmark = True
torch.backends.cuda.matmul.allow_tf32 = True
torch.set_num_threads(cores())
# TorchScript is deprecated, but freezes and exports in a fraction of its successors' time.
warnings.filterwarnings("ignore", ".*(torch.jit|TorchScript|will be removed)")
warnings.filterwarnings("ignore", category=torch.jit.TracerWarning)


def prepare(workload: Workload, network: Network, variant: str) -> Contestant:
    model, compiled = build(workload, network.specs), "compiled" in variant
    forward: Any = torch.compile(model, dynamic=False) if compiled else model
    graphs = DEVICE == "cuda"
    short = torch.autocast(DEVICE, torch.bfloat16, "bfloat16" in variant, cache_enabled=not graphs)
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE, fused=True, capturable=graphs)

    def step(x: torch.Tensor, y: torch.Tensor) -> None:
        optimizer.zero_grad()
        with short:
            loss = nn.functional.cross_entropy(forward(x), y)
        loss.backward()
        optimizer.step()

    def trainer(images: np.ndarray, labels: np.ndarray) -> Callable[[], None]:
        x, y = _scaled(_to_device(images)), _to_device(labels).long()
        batches = list(zip(x.split(workload.batch), y.split(workload.batch)))
        take_step = _as_cuda_graph(step, *batches[0]) if graphs else step

        def epoch() -> None:
            for batch in batches:
                take_step(*batch)
            synchronize()

        return epoch

    def predicting(classifier: Callable, size: int) -> Predict:
        batched = in_batches(lambda images: classifier(_to_device(images)).cpu().numpy(), size)
        return torch.inference_mode()(short(batched) if "bfloat16" in variant else batched)

    def predictor(images: np.ndarray) -> Predict:
        classifier, count = _Classifier(model).eval(), len(images)
        sizes = [max(1, count // parts) for parts in (8, 2, 1)] if graphs else batch_sizes(count)
        # Freezing folds batch norm into the convolutions.
        if compiled:
            from torch._inductor import config

            config.freezing = True
            # No trial, since each size would take as long again to compile.
            return predicting(torch.compile(classifier, dynamic=False), sizes[len(sizes) // 2])
        with torch.no_grad(), torch.autocast(DEVICE, torch.bfloat16, "bfloat16" in variant, False):
            traced = torch.jit.trace(classifier, _to_device(images[:1]), check_trace=False)
        forms = classifier, torch.jit.freeze(traced)
        return fastest(lambda size: (predicting(form, size) for form in forms), images, sizes)

    return Contestant(trainer, predictor)


def build(workload: Workload, specs: list[Spec]) -> nn.Module:
    torch.manual_seed(0)  # The export has the same weights.
    if workload.is_backbone:
        import timm  # It takes seconds.

        model = timm.create_model(workload.model, num_classes=CLASSES)
    else:
        model = _sequence(specs)
    return model.to(DEVICE, memory_format=torch.channels_last)


def export(workload: Workload, network: Network) -> None:
    """Write the network's ONNX file. Its reader fixes the size of the axis "batch"."""
    torch.onnx.export(
        _Classifier(build(workload, network.specs)).cpu().eval(),
        (torch.zeros(1, *workload.shape, dtype=torch.uint8),),
        network.onnx_file,
        input_names=["images"],
        dynamic_axes={"images": {0: "batch"}},
        opset_version=20,  # the first with Gelu
        dynamo=False,
    )


def _to_device(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array).to(DEVICE)


def _scaled(images: torch.Tensor) -> torch.Tensor:
    return images.permute(0, 3, 1, 2).float().div_(255)


def synchronize() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()


class _Classifier(nn.Module):
    """From uint8 NHWC images to probabilities. Converting them outside the graph is slower."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.model(_scaled(images)).float().softmax(1)


class _Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x) + self.shortcut(x)


class _Flatten(nn.Module):
    """In channels-last order, which copies nothing."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.permute(0, 2, 3, 1).flatten(1) if x.ndim == 4 else x


def _sequence(specs: list[Spec]) -> nn.Module:
    return nn.Sequential(*map(_module, specs))


def _module(spec: Spec) -> nn.Module:
    kind, given, shape, branches = spec
    padding = 0 if given.get("padding") == "valid" else given.get("padding")
    window: Any = given.get("size"), given.get("stride"), padding
    options: Any = {name: given.get(name) for name in ("dilation", "groups", "bias")}
    builders: dict[str, Callable[[], nn.Module]] = {
        "Conv": lambda: nn.Conv2d(shape[-1], given["maps"], *window, **options),
        "Dense": lambda: nn.Sequential(_Flatten(), nn.Linear(prod(shape), given["units"])),
        "MaxPool": lambda: nn.MaxPool2d(*window),
        "MeanPool": lambda: nn.AvgPool2d(*window),
        "GlobalMeanPool": lambda: nn.AdaptiveAvgPool2d(1),
        "BatchNorm": lambda: nn.BatchNorm2d(shape[-1]),
        "Residual": lambda: _Residual(*map(_sequence, branches)),
        "Gelu": lambda: nn.GELU("none" if given["exact"] else "tanh"),
        "Relu": nn.ReLU,
        "Silu": nn.SiLU,
        "Sigmoid": nn.Sigmoid,
        "Tanh": nn.Tanh,
    }
    return builders[kind]()


def _as_cuda_graph(step: Callable, *example: torch.Tensor) -> Callable:
    """The whole step as one recorded graph, which spares the launch of each kernel."""
    inputs = [tensor.clone() for tensor in example]
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_stream(torch.cuda.default_stream())
        for _ in range(3):
            step(*inputs)
    synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step(*inputs)

    def replay(*batch: torch.Tensor) -> None:
        for target, source in zip(inputs, batch):
            target.copy_(source)
        graph.replay()

    return replay
