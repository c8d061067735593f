import gzip
import hashlib
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import jaxcnn as jc
from jaxcnn.data import download, progress
from jaxcnn.data.download import DOWNLOADS, IDX_FILES, Download
from tests.helpers import idx_bytes


class Handler(SimpleHTTPRequestHandler):
    """It has the next of the `mishaps` half way through a file."""

    mishaps = iter(())

    def copyfile(self, source, target):
        content, mishap = source.read(), next(self.mishaps, None)
        target.write(content[:9])
        if mishap == "stall":
            time.sleep(0.5)
        if mishap != "hang up":
            target.write(content[9:])


@pytest.fixture
def mirrors(tmp_path, monkeypatch):
    """Points `mnist` at folders of a loopback server: `good`, `corrupt` or one that is absent."""
    arrays = [np.zeros((2, 5, 5), np.uint8), np.uint8([0, 1])] * 2
    contents = [gzip.compress(idx_bytes(array)) for array in arrays]
    for folder, extra in ("good", b""), ("corrupt", b"!"):
        (tmp_path / folder).mkdir()
        for name, content in zip(IDX_FILES, contents):
            (tmp_path / folder / name).write_bytes(content + extra)
    handler = partial(Handler, directory=tmp_path)
    monkeypatch.setenv("JAXCNN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    monkeypatch.setattr(download, "_PAUSES", (0, 0, 0))

    def use(*folders):
        addresses = tuple(f"http://127.0.0.1:{server.server_port}/{name}/" for name in folders)
        checksums = tuple(hashlib.md5(content).hexdigest() for content in contents)
        monkeypatch.setitem(DOWNLOADS, "mnist", Download(addresses, checksums, ("no", "yes")))

    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield use
        server.shutdown()


def test_falls_back_to_a_good_mirror_and_downloads_once(mirrors, capsys):
    mirrors("absent", "corrupt", "good")
    assert jc.load_data("mnist").classes == ("no", "yes")
    assert "t10k-labels-idx1-ubyte.gz: 100%" in capsys.readouterr().err
    mirrors("absent")
    assert len(jc.load_data("mnist").train) == 2
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(("folder", "reason"), [("absent", "HTTPError"), ("corrupt", "checksum")])
def test_failure_says_what_to_fetch_and_keeps_nothing(mirrors, tmp_path, folder, reason):
    mirrors(folder)
    with pytest.raises(jc.Error, match=f"{reason}.*t10k-labels-idx1-ubyte.gz.*--data=PATH"):
        jc.load_data("mnist")
    assert not list((tmp_path / "cache" / "mnist").iterdir())


def test_a_download_waits_out_a_stall_and_is_tried_again_after_a_break(mirrors, monkeypatch):
    mirrors("good")
    monkeypatch.setattr(Handler, "mishaps", iter(["hang up", "hang up", "stall"]))
    assert len(jc.load_data("mnist").train) == 2 and not list(Handler.mishaps)
    assert download._TIMEOUTS[1] >= 60


def test_progress_comes_every_few_seconds(monkeypatch, capsys):
    monkeypatch.setattr(progress.time, "monotonic", lambda: now)
    now = 0
    bar = progress.Progress("a.gz", 1000, "bytes")
    for now in range(12):  # noqa: B007
        bar.update(10)
    assert capsys.readouterr().err.splitlines() == [
        f"a.gz: {n}% of 1,000 bytes" for n in (1, 6, 11)
    ]
