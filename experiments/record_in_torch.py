"""The record recipe for 99% on MNIST (github.com/tuomaso/train_mnist_fast), in PyTorch.

As a script, it is a whole process from the start to the accuracy:

    python experiments/record_in_torch.py DATA.npz
"""

import sys
import time

import numpy as np
import torch
from measuring import keep_freed_memory
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BATCH = 256
torch.backends.cudnn.benchmark = True


def train_and_test(path: str, seed: int) -> tuple[float, float]:
    """The test accuracy, and the seconds of training."""
    keep_freed_memory()
    with np.load(path) as file:
        x, y, x_test, y_test = (
            torch.from_numpy(file[key]).to(DEVICE)
            for key in ("x_train", "y_train", "x_test", "y_test")
        )
    torch.manual_seed(seed)
    model = nn.Sequential(
        nn.Conv2d(1, 24, 5), nn.MaxPool2d(2), nn.ReLU(),
        nn.Conv2d(24, 32, 3), nn.MaxPool2d(2), nn.ReLU(),
        nn.Flatten(), nn.Linear(800, 256), nn.ReLU(), nn.Linear(256, 10),
    ).to(DEVICE, memory_format=torch.channels_last)  # type: ignore  # fmt: skip
    optimizer = torch.optim.Adam(model.parameters(), betas=(0.7, 0.9), fused=True)
    batches = torch.randperm(len(x), device=DEVICE).split(BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 0.01, len(batches), cycle_momentum=False
    )

    def outputs(images: torch.Tensor) -> torch.Tensor:
        return model((images.permute(0, 3, 1, 2) / 255 - 0.1307) / 0.3081)

    start = time.perf_counter()
    for batch in batches:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(outputs(x[batch]), y[batch].long())
        loss.backward()
        optimizer.step()
        schedule.step()
    loss.item()  # waits for a GPU
    seconds = time.perf_counter() - start
    with torch.inference_mode():
        answers = torch.cat([outputs(images).argmax(1) for images in x_test.split(BATCH)])
    return (answers == y_test).float().mean().item(), seconds


if __name__ == "__main__":
    print(f"Test accuracy: {train_and_test(sys.argv[1], seed=0)[0]:.2%}")
