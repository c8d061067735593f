"""PyTorch: channels-last, a fused optimiser, and the data already on the device as floats."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
import torch
from torch import nn
from workloads import Workload

from contestants import LEARNING_RATE, Contestant, Spec

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# What JAX does by default: the fastest convolution algorithm, and TF32 where there is that.
torch.backends.cudnn.benchmark = True
torch.backends.cuda.matmul.allow_tf32 = True


def prepare(workload: Workload, specs: list[Spec], variant: str) -> Contestant:
    model = build(specs)
    forward: Any = torch.compile(model, dynamic=False) if "compiled" in variant else model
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
        x, y = to_tensor(images), torch.from_numpy(labels).to(DEVICE).long()
        batches = list(zip(x.split(workload.batch), y.split(workload.batch)))
        take_step = _as_cuda_graph(step, *batches[0]) if graphs else step

        def epoch() -> None:
            for batch in batches:
                take_step(*batch)
            synchronize()

        return epoch

    def predictor() -> Callable[[np.ndarray], np.ndarray]:
        model.eval()
        # Near the best of 32 to 10,000 on each kind of device.
        size = 5000 if DEVICE == "cuda" else 100

        @torch.inference_mode()
        def predict(images: np.ndarray) -> np.ndarray:
            with short:
                parts = [
                    forward(to_tensor(images[i : i + size])) for i in range(0, len(images), size)
                ]
            return torch.cat(parts).float().softmax(1).cpu().numpy()

        return predict

    return Contestant(trainer, predictor)


def build(specs: list[Spec]) -> nn.Module:
    return _sequence(specs).to(DEVICE, memory_format=torch.channels_last)  # type: ignore


def to_tensor(images: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(images).to(DEVICE).permute(0, 3, 1, 2) / 255


def synchronize() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()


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
