"""Public data sets, fetched once into the cache."""

import sys
from dataclasses import dataclass
from pathlib import Path

from jaxcnn.cache import cache_folder
from jaxcnn.data.idx import FILES
from jaxcnn.errors import DataError


@dataclass(frozen=True)
class Download:
    """Where the four gzipped IDX files are, their MD5s in the order of FILES, and their classes."""

    mirrors: tuple[str, ...]
    checksums: tuple[str, ...]
    classes: tuple[str, ...]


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
        tuple("0123456789"),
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
}


def fetch(name: str) -> Path:
    """The folder that holds the named data set, after downloading whatever it lacks."""
    import pooch

    download, folder = DOWNLOADS[name], cache_folder(name)
    files = [f"{file}.gz" for file in FILES]
    for file, checksum in zip(files, download.checksums):
        for mirror in download.mirrors:
            downloader = pooch.HTTPDownloader(_Progress(file), chunk_size=1 << 16, timeout=10)
            try:
                pooch.retrieve(
                    mirror + file, f"md5:{checksum}", file, folder, downloader=downloader
                )
                break
            except OSError as error:
                reason = type(error).__name__
            except ValueError:
                reason = "its checksum is wrong"
        else:
            raise DataError(
                f"Cannot download {file} into {folder} ({reason}). Fetch {', '.join(files)} from "
                f"{' or '.join(download.mirrors)} into a folder, and pass that as --data=FOLDER "
                "or to load_data. The data set mnist-mini needs no network."
            )
    return folder


class _Progress:
    """The progress bar that pooch expects, as a line on stderr for each quarter of the file."""

    def __init__(self, file: str) -> None:
        self.file, self.total, self.done, self.quarters = file, 0, 0, 0

    def update(self, count: int) -> None:
        self.done += count
        quarters = min(4, 4 * self.done // self.total) if self.total else 0
        if quarters > self.quarters:
            self.quarters = quarters
            print(f"{self.file}: {quarters / 4:.0%} of {self.total / 1e6:.1f} MB", file=sys.stderr)

    def reset(self) -> None:
        self.done = 0

    def close(self) -> None:
        pass
