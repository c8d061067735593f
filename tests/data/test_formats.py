import gzip
import shutil

import h5py
import numpy as np
import pytest
from scipy.io import savemat

import jaxcnn as jc
from jaxcnn.data.readers import pixel_table
from tests.helpers import idx_bytes, photo, write_pictures

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 5, 5), np.uint8)
LABELS = np.arange(12) % 3
ROWS, PIXELS = IMAGES.reshape(12, -1), [f"pixel{index}" for index in range(25)]
RUN = jc.Run(jc.Dense(2), {}, {}, ("a", "b"), (5, 5, 1))


def assert_holds(data, images=IMAGES, labels=LABELS):
    splits = data.train, data.test
    found = [
        (image.tobytes(), data.classes[n]) for s in splits for image, n in zip(s.images, s.labels)
    ]
    assert sorted(found) == sorted((image.tobytes(), str(n)) for image, n in zip(images, labels))


def text_of(rows, separator=",", ending="\n"):
    return "".join(separator.join(map(str, row)) + ending for row in rows)


FIRST, LAST = np.c_[LABELS, ROWS].tolist(), np.c_[ROWS, LABELS].tolist()
KAGGLE = [["label", *PIXELS], *FIRST]
TABLES = {
    "Kaggle": text_of(KAGGLE),
    "no header": text_of(FIRST),
    "label last": text_of([[*PIXELS, "Class"], *LAST]),
    "label last with no header": text_of(LAST),
    "Excel": "\ufeff" + text_of([*KAGGLE[:4], [""] * 26, [], *KAGGLE[4:], [""] * 26], ";", "\r\n"),
    "columns sorted as text, and one more": text_of(
        [[*column, "x"] for column in zip(*sorted(zip(*KAGGLE)))]
    ),
    "a title with a comma": "Digits, 2024\n" + text_of(KAGGLE),
    "in one cell": text_of(
        [["label", "pixels"], *([n, " ".join(map(str, row))] for n, *row in FIRST)]
    ),
    "a list in one cell": text_of([[f'"{row}"', n] for n, *row in FIRST]),
    "quoted": text_of([[f'"{cell}"' for cell in row] for row in KAGGLE]),
    "pandas": text_of([["", *range(25), "label"], *([n, *row] for n, row in enumerate(LAST))]),
    "savetxt": text_of([[f"{cell:.18e}" for cell in row] for row in FIRST]),
    "shares": text_of(
        [[row[0], *(f"{x / 255:.4f}".replace(".", ",") for x in row[1:])] for row in FIRST], ";"
    ),
}


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("name", TABLES)
def test_a_table_of_pixels_as_people_save_it(tmp_path, name, packed, monkeypatch):
    monkeypatch.setattr(pixel_table, "_WORTH_CACHING", 0 if packed else 10**6)
    path = tmp_path / ("a.csv.gz" if packed else "a.CSV")
    path.write_bytes((gzip.compress if packed else bytes)(TABLES[name].encode()))
    assert_holds(jc.load_data(path))
    assert (jc.read_images(RUN, path).images[..., 0] == IMAGES).all()


def test_kaggles_folder(tmp_path, caplog):
    (tmp_path / "train.csv").write_text(TABLES["Kaggle"])
    (tmp_path / "test.csv").write_text(text_of([PIXELS, *ROWS[:2]]))
    (tmp_path / "sample_submission.csv").write_text("ImageId,Label\n1,0\n")
    assert_holds(jc.load_data(tmp_path))
    assert (
        "as unlabelled" in caplog.text
        and len(jc.read_images(RUN, tmp_path / "test.csv").names) == 2
    )
    with pytest.raises(jc.Error, match=r"test\.csv: It has no labels"):
        jc.load_data(tmp_path / "test.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "It is empty"),
        (text_of(KAGGLE[:1]), "no rows"),
        (text_of([*KAGGLE, FIRST[0][:-1]]), "Row 14 has 24 pixels, not 25"),
        (text_of([*KAGGLE[:3], [1, "x", *ROWS[0, 1:]], *FIRST]), "Row 4 has 'x' for a pixel"),
        (text_of([*KAGGLE, ["", *ROWS[0]]]), "Row 14 has no label"),
        (text_of([*KAGGLE, ["NaN", *ROWS[0]]]), "Row 14 has no label"),
        (text_of([row[:-3] for row in KAGGLE]), "not square"),
        (text_of([*KAGGLE, [1, *ROWS[0], 7]]), "Row 14 has more cells"),
        (
            text_of([["id", *PIXELS[:9]], *([f"a{n}.png", *np.eye(9)[n]] for n in range(9))]),
            "No picture",
        ),
        (text_of([*KAGGLE, ["Total", *ROWS.sum(0)]]), "Row 14 holds the sums"),
        ("file,label\n", "only one row"),
        ("name,age\nAda,36\n", "neither pixels nor"),
    ],
    ids=range(12),
)
def test_bad_tables(tmp_path, text, message):
    (tmp_path / "a.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(jc.Error, match=f"a.csv: .*{message}"):
        jc.load_data(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("file,label\n", "images/{0}.png,{1}\n"),
        ("", "{0}.png;{1}\r\n"),
        ("breed,id\n", "{1},{0}\n"),
        (",path,width,class\n", "7,images\\{0}.png,8,{1}\n"),
    ],
)
def test_a_table_of_file_names(tmp_path, header, row):
    folder = write_pictures(tmp_path / "mine", {"images": 6})
    names = ["cat", '"big, bad; dog"'] * 3
    (table := folder / "labels.csv").write_text(header + "".join(map(row.format, range(6), names)))
    images = jc.read_images(jc.Run(jc.Dense(2), {}, {}, (), (8, 8, 3)), folder / "images").images
    for source in table, folder, shutil.make_archive(folder, "zip", folder):
        assert_holds(jc.load_data(source), images, [name.strip('"') for name in names])
    (folder / "images" / "3.png").unlink()
    with pytest.raises(jc.Error, match=r"No picture.*3"):
        jc.load_data(table)


def save_as_matlab_73(path, variables):
    """MATLAB reverses the axes, and keeps a cell array's strings elsewhere, as UTF-16."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in variables.items():
            if array.dtype != object:
                file[name] = array.T
                continue
            cells = file.create_dataset(name, (1, len(array)), h5py.ref_dtype)
            for n, text in enumerate(array):
                cell = file.create_dataset(f"#refs#/{n}", data=np.uint16([[ord(c)] for c in text]))
                cell.attrs["MATLAB_class"], cells[0, n] = np.bytes_("char"), cell.ref
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\x02IM")


COLOUR = np.stack([IMAGES, IMAGES // 2, 255 - IMAGES], -1)
ONE_HOT = np.eye(3, dtype=np.uint8)[LABELS]


@pytest.mark.parametrize(
    ("variables", "images"),
    [
        (
            {
                "train_x": ROWS[:9],
                "train_y": ONE_HOT[:9],
                "test_x": ROWS[9:],
                "test_y": ONE_HOT[9:],
            },
            IMAGES,
        ),
        ({"X": np.moveaxis(COLOUR, 0, -1), "y": np.where(LABELS, LABELS, 10)[:, None]}, COLOUR),
        ({"Images": np.moveaxis(IMAGES, 0, -1) / 255, "Labels": LABELS[None] * 1.0}, IMAGES),
        ({"XTrain": np.moveaxis(IMAGES, 0, -1), "YTrain": ONE_HOT.T}, IMAGES),
        ({"images": IMAGES.swapaxes(1, 2).reshape(12, -1).T, "labels": LABELS[:, None]}, IMAGES),
        ({"images": COLOUR, "labels": LABELS.astype(str).astype(object)}, COLOUR),
    ],
    ids=[
        "DeepLearnToolbox",
        "SVHN",
        "stack",
        "one-hot columns",
        "image(:) in columns",
        "from Python",
    ],
)
@pytest.mark.parametrize("save", [savemat, save_as_matlab_73])
def test_matlab(tmp_path, variables, images, save):
    save(tmp_path / "a.mat", variables)
    assert_holds(jc.load_data(tmp_path / "a.mat"), images)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2)], ids=["alternating", "planes"])
@pytest.mark.parametrize("suffix", ["csv", "npz", "mat"])
def test_flat_rows_of_colours(tmp_path, suffix, order):
    images = np.array([photo(seed, 16) for seed in range(12)])
    rows = images.transpose(order).reshape(12, -1)
    for name, part in zip(
        ("data_batch_1", "data_batch_2", "test_batch"), np.split(np.arange(12), 3)
    ):
        path, arrays = tmp_path / f"{name}.{suffix}", {"data": rows[part], "labels": LABELS[part]}
        if suffix == "csv":
            path.with_stem(name.replace("data", "train")).write_text(
                text_of(np.c_[LABELS, rows][part])
            )
        else:
            savemat(path, arrays) if suffix == "mat" else np.savez(path, **arrays)
    assert_holds(data := jc.load_data(tmp_path), images)
    assert len(data.test) == 4


def test_hdf5_with_class_names_groups_or_a_file_for_each_array(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(train_set_x=IMAGES, train_set_y=LABELS, list_classes=[b"c", b"a", b"b"])
    assert_holds(jc.load_data(tmp_path / "a.h5"), labels=np.array([*"cab"])[LABELS])
    (folder := tmp_path / "files").mkdir()
    with h5py.File(tmp_path / "b.hdf5", "w") as file:
        for split, part in ("train", slice(9)), ("test", slice(9, 12)):
            file.update({f"{split}/images": IMAGES[part], f"{split}/labels": ONE_HOT[part]})
            for name, array in ("x", IMAGES[part]), ("y", LABELS[part].reshape(-1, 1, 1, 1)):
                with h5py.File(folder / f"{split}_{name}.h5", "w") as own:
                    own[name] = array
    for source in tmp_path / "b.hdf5", folder:
        assert_holds(data := jc.load_data(source))
        assert len(data.test) == 3


def test_npy_files_for_images_and_labels(tmp_path):
    np.save(tmp_path / "X.npy", IMAGES), np.save(tmp_path / "y.npy", LABELS)
    assert_holds(jc.load_data(tmp_path))


def test_a_table_of_pixels_in_utf_16_with_a_split_column(tmp_path):
    rows = [[*row, "Training" if n < 9 else "PublicTest"] for n, row in enumerate(FIRST)]
    (tmp_path / "a.txt").write_text(text_of([["emotion", *PIXELS, "Usage"], *rows], "\t"), "utf-16")
    assert_holds(data := jc.load_data(tmp_path / "a.txt"))
    assert list(data.test.names) == ["a.txt[9]", "a.txt[10]", "a.txt[11]"]


@pytest.mark.parametrize(
    ("head", "message"), [(b"\0\x02IM", "damaged or not HDF5"), (b"what", "damaged")]
)
def test_bad_matlab(tmp_path, head, message):
    (tmp_path / "a.mat").write_bytes(b"MATLAB".ljust(124) + head + bytes(400))
    with pytest.raises(jc.Error, match=message):
        jc.load_data(tmp_path / "a.mat")


def test_emnist_comes_upright_and_named(tmp_path):
    for kind, first in ("letters", 1), ("balanced", 35):
        for role, part in ("train", slice(9)), ("test", slice(9, 12)):
            images, labels = IMAGES[part].swapaxes(1, 2), np.uint8(LABELS[part] + first)
            (tmp_path / f"emnist-{kind}-{role}-images-idx3-ubyte").write_bytes(idx_bytes(images))
            (tmp_path / f"emnist-{kind}-{role}-labels-idx1-ubyte").write_bytes(idx_bytes(labels))
    for kind, names in ("letters", "abc"), ("balanced", "Zab"):
        data = jc.load_data(tmp_path / f"emnist-{kind}-train-images-idx3-ubyte")
        assert_holds(data, IMAGES, [names[label] for label in LABELS])
    with pytest.raises(jc.Error, match=r"several data sets \(emnist-balanced, emnist-letters"):
        jc.load_data(tmp_path)


def test_cifars_batches(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (12, 32, 32, 3), np.uint8)
    records = np.c_[np.uint8(LABELS * 3), images.transpose(0, 3, 1, 2).reshape(12, -1)]
    (folder := tmp_path / "cifar-10-batches-bin").mkdir()
    for name, part in zip(("data_batch_1", "data_batch_2", "test_batch"), np.split(records, 3)):
        (folder / f"{name}.bin").write_bytes(part.tobytes())
    for source in folder, shutil.make_archive(folder, "gztar", tmp_path, folder.name):
        assert_holds(jc.load_data(source), images, np.array(["airplane", "cat", "frog"])[LABELS])
    (folder / "test_batch.bin").write_bytes(records.tobytes()[:4000])
    with pytest.raises(jc.Error, match=r"test_batch\.bin: It is cut short"):
        jc.load_data(folder)


def test_cifars_pickles_are_not_opened(tmp_path):
    (tmp_path / "data_batch_1").write_bytes(b"")
    with pytest.raises(jc.Error, match="pickles"):
        jc.load_data(tmp_path)


@pytest.mark.parametrize("seed", range(4))
def test_a_mangled_table_is_read_or_refused_in_words(tmp_path, seed):
    random, outcomes = np.random.default_rng(seed), set()
    write_pictures(tmp_path, {"images": 9})
    names = "file,label,split\n" + "".join(f"{n}.png,{n % 3},train\n" for n in range(9))
    lines = "".join(f'{{"file": "{n}.png", "label": {n % 3}}}\n' for n in range(9))
    samples = [("csv", names), ("jsonl", lines), ("txt", names)]
    samples += [("csv", TABLES[name]) for name in ("Kaggle", "no header", "in one cell")]
    scraps = [*(bytes([x]) for x in b',\n\r";\t\0\xff {#-'), b"", b"1e999", b"9" * 400, b"split"]
    for _ in range(100):
        suffix, text = samples[random.integers(len(samples))]
        content = text.encode()
        for _ in range(random.integers(1, 4)):
            start = random.integers(len(content) + 1)
            rest = content[start + random.choice([0, 1, 30, 9999]) :]
            content = content[:start] + scraps[random.integers(len(scraps))] + rest
        (path := tmp_path / f"a.{suffix}").write_bytes(content)
        try:
            outcomes.add(type(jc.load_data(path)))
        except jc.Error:
            outcomes.add(jc.Error)
    assert outcomes == {jc.Dataset, jc.Error}
