"""Public data sets, fetched once into the cache."""

import itertools
import logging
import time
from dataclasses import dataclass
from pathlib import Path

from jaxcnn.data.progress import Progress
from jaxcnn.errors import DataError
from jaxcnn.files import cache_folder

log = logging.getLogger(__name__)

_TIMEOUTS = 15, 60  # seconds to connect, and of silence
_PAUSES = 0, 0.5, 1.5  # seconds before each try of a mirror
IDX_FILES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)


@dataclass(frozen=True)
class Download:
    """Where the `files` are, their MD5s, and the classes that their labels count from 0."""

    mirrors: tuple[str, ...]
    checksums: tuple[str, ...]
    classes: tuple[str, ...] = ()
    files: tuple[str, ...] = IDX_FILES


DOWNLOADS = {
    "mnist": Download(
        (
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
        ),
        (
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
    ),
    "fashion-mnist": Download(
        (
            "https://storage.googleapis.com/tensorflow/tf-keras-datasets/",
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        ),
        (
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
        (
            *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
            *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
        ),
    ),
    "cifar10": Download(
        ("https://www.cs.toronto.edu/~kriz/",),
        ("c32a1d4ab5d03f1284b67883e8d87530",),
        files=("cifar-10-binary.tar.gz",),
    ),
}


def class_names(source: object) -> tuple[str, ...]:
    """Those that the labels of a named data set stand for, if they are not the digits."""
    return DOWNLOADS[source].classes if isinstance(source, str) and source in DOWNLOADS else ()


def fetch(name: str) -> Path:
    """The folder or archive that holds the named data set, after downloading whatever it lacks."""
    import pooch

    download, folder = DOWNLOADS[name], cache_folder(name)
    files = download.files
    for file, checksum in zip(files, download.checksums):
        for pause, mirror in itertools.product(_PAUSES, download.mirrors):
            time.sleep(pause)
            progress = Progress(file, 0, "bytes")
            http = pooch.HTTPDownloader(progress, chunk_size=1 << 14, timeout=_TIMEOUTS)
            try:
                pooch.retrieve(mirror + file, f"md5:{checksum}", file, folder, downloader=http)
                break
            except OSError as error:
                reason = error.strerror or type(error).__name__
            except ValueError:
                reason = "its checksum is wrong"
            log.info(f"Could not fetch {mirror}{file} ({reason}).")
        else:
            raise DataError(
                f"Cannot download {file} into {folder} ({reason}). Fetch {', '.join(files)} from "
                f"{' or '.join(download.mirrors)} and pass the archive, or the files' folder, as "
                "--data=PATH or to load_data. The data set mnist-mini needs no network."
            )
    return folder if len(files) > 1 else folder / files[0]
