import errno
import os
import time

import numpy as np
import pytest
from PIL import Image

import jaxcnn as jc
from jaxcnn.data import decoding, storage
from tests.helpers import write_pictures


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXCNN_CACHE", str(tmp_path / "cache"))
    return write_pictures(tmp_path / "mine", {"a": 3, "b": 3})


def entries():
    """Those with pixels. The tiny ones list copies."""
    return sorted(path for path in storage._folder().iterdir() if path.stat().st_size > 1000)


def test_the_cache_is_used_until_a_file_changes(folder, monkeypatch):
    first = jc.load_data(folder)
    jc.load_data(folder, image_size=4)
    with monkeypatch.context() as patch:
        patch.setattr(decoding.pictures, "decode", None)
        assert jc.load_data(folder).fingerprints == first.fingerprints
    assert len(entries()) == 2
    Image.new("RGB", (8, 8), "red").save(folder / "a" / "0.png")
    assert jc.load_data(folder).fingerprints != first.fingerprints
    assert len(entries()) == 1


def test_any_flipped_bit_or_cut_is_noticed_and_mended(folder):
    expected, (entry,), random = (
        jc.load_data(folder).fingerprints,
        entries(),
        np.random.default_rng(0),
    )
    whole = entry.read_bytes()
    for place in 0, *random.integers(len(whole), size=20), len(whole) - 1:
        flipped = bytearray(whole)
        flipped[place] ^= 1 << int(random.integers(8))
        for content in flipped, whole[:place]:
            entry.write_bytes(content)
            assert jc.load_data(folder).fingerprints == expected and entry.read_bytes() == whole


def test_entries_expire_even_if_nothing_new_is_written(folder, tmp_path):
    jc.load_data(write_pictures(tmp_path / "other", {"a": 2, "b": 2}))
    (old,) = entries()
    jc.load_data(folder)
    for days, is_kept in (29, True), (31, False):
        os.utime(old, (time.time() - days * 86400,) * 2)
        jc.load_data(folder)
        assert old.exists() == is_kept and len(entries()) == 1 + is_kept


def test_a_full_disk_is_named_as_the_cause(folder, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(decoding, "copyfileobj", full)
    with pytest.raises(jc.Error, match=r"^The disk of the cache .* is full.*JAXCNN_CACHE"):
        jc.load_data(folder)
    assert not list(storage._folder().iterdir())
