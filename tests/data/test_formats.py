import gzip
import shutil

import numpy as np
import pytest
from scipy.io import savemat

import jaxcnn as jc
from jaxcnn.data.readers import pixel_table
from tests.helpers import idx_bytes, write_pictures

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
    assert "no labels" in caplog.text and len(jc.read_images(RUN, tmp_path / "test.csv").names) == 2
    with pytest.raises(jc.Error, match=r"test\.csv: It has no labels"):
        jc.load_data(tmp_path / "test.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "It is empty"),
        (text_of(KAGGLE[:1]), "no rows"),
        (text_of([*KAGGLE, FIRST[0][:-1]]), "Line 14 has 25 cells, not 26"),
        (text_of([*KAGGLE[:3], [1, "x", *ROWS[0, 1:]], *FIRST]), "Line 4 has 'x' for a pixel"),
        (text_of([*KAGGLE, ["", *ROWS[0]]]), "Row 13 of its images has no label"),
        (text_of([*KAGGLE, ["NaN", *ROWS[0]]]), "no label, but 'NaN'"),
        (text_of([row[:-3] for row in KAGGLE]), "not square"),
        (text_of([*KAGGLE, [1, 300, *ROWS[0, 1:]]]), "must lie in 0..255"),
        (TABLES["Kaggle"].encode("utf-16"), "not UTF-8"),
        ("name,age\nAda,36\n", "neither pixels nor"),
    ],
    ids=range(10),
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
        ({"images": COLOUR, "labels": LABELS.astype(str).astype(object)}, COLOUR),
    ],
    ids=["DeepLearnToolbox", "SVHN", "stack", "one-hot columns", "from Python"],
)
def test_matlab(tmp_path, variables, images):
    savemat(tmp_path / "a.mat", variables)
    assert_holds(jc.load_data(tmp_path / "a.mat"), images)


@pytest.mark.parametrize(("head", "message"), [(b"\0\x02IM", "format 7.3"), (b"what", "damaged")])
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
