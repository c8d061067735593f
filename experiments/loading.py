"""Loading a folder of pictures beside Keras, and training on more images than memory may hold.

python experiments/loading.py --pictures=FOLDER    (with train/ and test/ in it)
python experiments/loading.py --stream=mnist       (Linux only)
"""

import os
import re
import resource
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from absl import app, flags
from measuring import new_process, peak_megabytes, print_row, print_table_head, timed

PICTURES = flags.DEFINE_string("pictures", None, "A folder of 32×32 pictures, split in two.")
STREAM = flags.DEFINE_string("stream", None, "Train on ten copies of this data.")
ROUNDS = flags.DEFINE_integer("rounds", 3, "Turns of each; the median is printed.")
HEADROOM = 200_000_000  # bytes that a capped process may still allocate, once it has compiled


def with_jaxcnn(folder: str) -> tuple[float, float]:
    import jaxcnn as jc

    with TemporaryDirectory() as os.environ["JAXCNN_CACHE"]:
        load = jc.load_data
        return timed(lambda: load(folder)), timed(lambda: load(folder))


def with_keras(folder: str, tuned: bool) -> float:
    os.environ.update(KERAS_BACKEND="tensorflow", TF_CPP_MIN_LOG_LEVEL="3")
    from keras.utils import image_dataset_from_directory as read

    options = {"image_size": (32, 32), "verbose": False}
    options |= {"batch_size": 512, "shuffle": False} if tuned else {}
    splits = [f"{folder}/{name}" for name in ("train", "test")]
    return timed(lambda: [len(images) for own in splits for images, _ in read(own, **options)])


def pictures(folder: str) -> None:
    with new_process() as ours, new_process() as theirs:
        rounds = [
            (
                *ours.submit(with_jaxcnn, folder).result(),
                *theirs.map(with_keras, [folder] * 2, [False, True]),
            )
            for _ in range(ROUNDS.value)
        ]
    print_table_head("jaxcnn, first time", "jaxcnn, again", "Keras", "Keras, batches of 512")
    print_row(*(f"{seconds:.1f} s" for seconds in np.median(rounds, axis=0)))


def write_copies(source: str, folder: Path) -> None:
    import jaxcnn as jc

    train = jc.load_data(source).train
    images, labels = np.tile(train.images, (10, 1, 1, 1)), np.tile(train.labels, 10)
    np.savez(
        folder / "all.npz", x_train=images, y_train=labels, x_test=images[:9], y_test=labels[:9]
    )
    np.save(folder / "images.npy", images)
    os.sync()


def one_epoch(folder: Path, way: str) -> tuple[float, float, float]:
    """Images a second, peak megabytes, and the last loss."""
    import optax

    import jaxcnn as jc

    def forget(_: object) -> None:
        """Have the system drop what it has cached of the file, as it would if memory were short."""
        with (folder / "images.npy").open() as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    mapped, labels = np.load(folder / "images.npy", "r"), np.load(folder / "all.npz")["y_train"]
    few = jc.Dataset.from_arrays(mapped[:5000], labels[:5000])
    model, optimizer = jc.recipe("fast", few).model, optax.adam(1e-3)
    jc.fit(model, few, optimizer, batch_size=128)
    if way != "in memory":
        used = int(re.findall(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024
        resource.setrlimit(resource.RLIMIT_DATA, (used + HEADROOM, resource.RLIM_INFINITY))
    if way == "capped":
        data = jc.load_data(folder / "all.npz")
    else:
        images = np.load(folder / "images.npy") if way == "in memory" else mapped
        data = jc.Dataset(jc.Split(images, labels, few.classes), few.test)
    callback = forget if "disk" in way else lambda _: None
    callback(None)
    run = jc.fit(model, data, optimizer, batch_size=128, callback=callback)
    return len(labels) / run.seconds, peak_megabytes(), run.history[-1].loss


def stream(source: str) -> None:
    results: dict[str, list] = {"in memory": [], "capped": [], "capped, and from the disk": []}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        with new_process() as process:
            process.submit(write_copies, source, folder).result()
        for way in [*results] * ROUNDS.value:
            with new_process() as process:
                results[way].append(process.submit(one_epoch, folder, way).result())
    print_table_head("one epoch", "images/s", "of that in memory", "peak MB", "last loss")
    fastest = median(rate for rate, _, _ in results["in memory"])
    for way, rows in results.items():
        rate, memory, loss = np.median(rows, axis=0)
        print_row(way, f"{rate:,.0f}", f"{rate / fastest:.0%}", f"{memory:.0f}", f"{loss:.6f}")


def main(_: list[str]) -> None:
    if not (PICTURES.value or STREAM.value):
        raise app.UsageError("Give --pictures or --stream.")
    if PICTURES.value:
        pictures(PICTURES.value)
    if STREAM.value:
        stream(STREAM.value)


if __name__ == "__main__":
    app.run(main)
