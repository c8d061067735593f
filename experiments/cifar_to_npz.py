"""Decode CIFAR-10 from picture files in train/CLASS/ and test/CLASS/ into an `.npz` file.

python experiments/cifar_to_npz.py FOLDER cifar10.npz
"""

from pathlib import Path
from typing import Any

import numpy as np
from absl import app
from PIL import Image


def main(arguments: list[str]) -> None:
    if len(arguments) != 3:
        raise app.UsageError("Give the folder and the file to write.")
    arrays: dict[str, Any] = {}
    for split in ("train", "test"):
        if not (paths := sorted(Path(arguments[1], split).glob("[!.]*/[!.]*"))):
            raise app.UsageError(f"{arguments[1]} has no {split}/CLASS/ folders with pictures.")
        arrays[f"x_{split}"] = np.stack(
            [np.asarray(Image.open(path).convert("RGB")) for path in paths]
        )
        arrays[f"y_{split}"] = np.array([path.parent.name for path in paths])
    with Path(arguments[2]).open("xb") as file:
        np.savez(file, **arrays)


if __name__ == "__main__":
    app.run(main)
