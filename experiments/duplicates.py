"""How well copies of pictures are kept on one side of a split, and how long that takes.

python experiments/duplicates.py --pictures=FOLDER,...   (each with a folder for each class)
python experiments/duplicates.py --counts=5000,50000,500000
"""

import io
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from absl import app, flags
from measuring import new_process, peak_megabytes, print_row, print_table_head, timed
from PIL import Image, ImageEnhance

import jaxcnn as jc
from jaxcnn.data.duplicates.groups import find_groups

PICTURES = flags.DEFINE_list("pictures", [], "Folders of photos, of which copies are made.")
COUNTS = flags.DEFINE_list("counts", [], "Time the split of so many made-up pictures.")
COPIED = 200  # of each folder's pictures


def resaved(picture: Image.Image) -> Image.Image:
    picture.save(file := io.BytesIO(), "JPEG", quality=50)
    return Image.open(file)


def cropped(fraction: float, picture: Image.Image) -> Image.Image:
    left, top = np.random.default_rng(sum(picture.tobytes()[:999])).random(2) * fraction
    box = np.array([left, top, left + 1 - fraction, top + 1 - fraction]) * (picture.size * 2)
    return picture.crop(tuple(box.round()))


CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "JPEG at quality 50": resaved,
    "half the size": lambda picture: picture.reduce(2),
    "20% brighter": lambda picture: ImageEnhance.Brightness(picture).enhance(1.2),
    "mirrored and turned 90°": lambda picture: picture.transpose(Image.Transpose.TRANSPOSE),
    "turned 10°": lambda picture: picture.rotate(10, Image.Resampling.BILINEAR),
    "turned 25°": lambda picture: picture.rotate(25, Image.Resampling.BILINEAR),
    "10% cropped": partial(cropped, 0.1),
    "20% cropped": partial(cropped, 0.2),
}


def found_fraction(source: Path, change: Callable) -> float:
    """Of copies that are added to the whole folder, how many join their originals' groups."""
    paths = sorted(source.glob("*/*"))
    chosen = np.random.default_rng(1).permutation(len(paths))[:COPIED].tolist()
    with TemporaryDirectory() as name:
        # A token test split leaves all the others in one split.
        for part in "train/original", "train/copy", "test/copy":
            Path(name, part).mkdir(parents=True)
        Image.new("L", (8, 8)).save(Path(name, "test/copy/blank.png"))
        for number, path in enumerate(paths):
            Path(name, f"train/original/{number}{path.suffix}").symlink_to(path.resolve())
        for number in chosen:
            change(Image.open(paths[number])).save(Path(name, f"train/copy/{number}.bmp"))
        split = jc.load_data(name).train
        stems = [(Path(own).parent.name, int(Path(own).stem)) for own in split.names]
        keys = dict(zip(stems, find_groups(split).keys))
    return float(np.mean([keys["original", n] == keys["copy", n] for n in chosen]))


def twin_score(source: Path) -> str:
    """The test accuracy if each picture has a twin and an arbitrary label. Chance is 50%."""
    random, changes = np.random.default_rng(2), list(CHANGES.values())[:7]
    paths = sorted(source.glob("*/*"))
    with TemporaryDirectory() as name:
        for number in random.permutation(len(paths))[:600]:
            (folder := Path(name, str(random.integers(2)))).mkdir(exist_ok=True)
            (picture := Image.open(paths[number])).save(folder / f"{number}.bmp")
            changes[number % len(changes)](picture).save(folder / f"{number}-twin.bmp")
        data = jc.load_data(name)
    score = jc.evaluate(jc.train(jc.recipe("general", data), data), data.test)
    return f"{score.accuracy:.0%} of {score.count}"


def split_seconds(count: int, side: int) -> tuple[float, float]:
    """The pictures are smooth noise, and one in ten is a brighter copy of the one before."""
    random = np.random.default_rng(0)
    images, stretch = np.empty((count, side, side), np.uint8), np.eye(8).repeat(side // 8, 0)
    for part in np.array_split(images, 1 + count // 1000):
        coarse = stretch @ random.uniform(0, 180, (len(part), 8, 8)) @ stretch.T
        part[:] = coarse + random.integers(40, size=part.shape)
    images[1::10] = images[::10] + 20
    labels = np.arange(count) // 2 % 2
    return timed(lambda: jc.Dataset.from_arrays(images, labels)), peak_megabytes()


def main(_: list[str]) -> None:
    if not (PICTURES.value or COUNTS.value):
        raise app.UsageError("Give --pictures or --counts.")
    logging.getLogger("jaxcnn").setLevel(logging.WARNING)
    if sources := [*map(Path, PICTURES.value)]:
        print_table_head("copy", *(source.name for source in sources))
        for name, change in CHANGES.items():
            print_row(name, *(f"{found_fraction(source, change):.0%}" for source in sources))
        print_row("score with twins and arbitrary labels", *map(twin_score, sources))
    if COUNTS.value:
        print_table_head("pictures", "32×32", "64×64")
    for count in map(int, COUNTS.value):
        cells = []
        for side in 32, 64:
            with new_process() as process:
                cells.append(
                    "{:.1f} s, {:,.0f} MB".format(
                        *process.submit(split_seconds, count, side).result()
                    )
                )
        print_row(f"{count:,}", *cells)


if __name__ == "__main__":
    app.run(main)
