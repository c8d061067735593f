"""Kinds of layout that downloaded data has. Each picture's first pixel says which one it is."""

import json
import logging
import re
import shutil
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxcnn as jc

TREES = "ash", "oak", "elm"


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(pattern, count=9, first=0, kinds=3):
    """Pictures number `first` onwards at data/`pattern`. Its class is the number modulo 3."""
    for n in range(first, first + count):
        pixels = np.random.default_rng(n).integers(0, 256, (8, 8), np.uint8)
        pixels[0, 0] = n
        path = Path("data", pattern.format(n=n, tree=TREES[n % kinds], k=n % kinds, i=n // kinds))
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path, "PNG")


def table(name, header, row, count=9, first=0, encoding="utf-8"):
    def line(n):
        hot = ",".join("1.0" if k == n % 3 else "0.0" for k in range(3))
        return row.format(n=n, tree=TREES[n % 3], k=n % 3, i=n // 3, hot=hot, odd=n % 2) + "\n"

    (path := Path("data", name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        (header and header + "\n") + "".join(map(line, range(first, first + count))), encoding
    )


def numbers(split):
    return sorted(split.images[:, 0, 0, 0].tolist()) if split else []


def check(everything=range(9), test=None, val=(), names=TREES, source="data", **options):
    data = jc.load_data(source, **options)
    for split in filter(None, (data.train, data.val, data.test)):
        found = [data.classes[label] for label in split.labels]
        assert found == [names[n % len(names)] for n in split.images[:, 0, 0, 0]]
    assert sorted(numbers(data.train) + numbers(data.test) + numbers(data.val)) == [*everything]
    assert numbers(data.val) == [*val] and (test is None or numbers(data.test) == [*test])
    return data


def refused(message, source="data", **options):
    with pytest.raises(jc.Error, match=message):
        jc.load_data(source, **options)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set/training_set/{tree}", "test_set/test_set/{tree}"),
        ("seg_train/seg_train/{tree}", "seg_test/seg_test/{tree}"),
        ("Trees v2/Final_Training/Images/{tree}", "Trees v2/Final_Test/Images/{tree}"),
        ("trainset/{tree}", "TestData/{tree}"),
        ("train_augmented/{tree}", "test/{tree}"),
        ("{tree}/train", "{tree}/test"),
        ("train/{tree}/images", "test/{tree}/images"),
        ("train/part_{i}/{tree}", "test/{tree}"),
        ("{tree}", "test/{tree}"),
        ("leaves/{tree}", "test/{tree}"),
        ("my-trees/{tree}", "validation-my-trees/{tree}"),
        ("train_{tree}", "test_{tree}"),
        ("train/{tree}/tree {n}", "valid/{tree}"),
    ],
)
def test_splits_by_a_word_in_a_folders_name(train, test):
    put(train + "/{n}.png"), put(test + "/{n}.png", 3, first=9)
    check(range(12), test=range(9, 12))


@pytest.mark.parametrize(
    "pattern",
    [
        "part_{i}/{tree}/{n}.png",
        "Batch {i}/Images/{tree}/{n}.png",
        "images_00{i}/images/{tree}/{n}.png",
        "leaves/leaves/{tree}/{n}.png",
        "my test photos/{tree}/{n}.png",
        "{tree}/{tree}/{n}.png",
        "{tree}/tree {n}/{n}.png",
        "{tree}.{n}.png",
        "IMAGES/{tree}_{n}.png",
        "leaves/{tree} ({n}).png",
        "part_{i}/{tree}{n}.png",
    ],
)
def test_folders_that_are_no_classes(pattern):
    put(pattern)
    check()


@pytest.mark.parametrize(
    "extra",
    ["test/{n}.png", "test/test/{n}.png", "test1/{n}.png", "test/unknown/{n}.png",
     "test/images/{n}.png", "seg_pred/seg_pred/{n}.png", "unlabeled/{n}.png", "{n}.png"],
)  # fmt: skip
@pytest.mark.parametrize(
    "main",
    ["{tree}/{n}.png", "train/{tree}/{n}.png", "train/{tree}.{n}.png", "leaves/{tree}/{n}.png"],
)
def test_unlabelled_pictures_are_left_out_and_named(main, extra, caplog):
    put(main), put(extra, 4, first=20)
    check()
    assert "Left out" in caplog.text and "20.png" in caplog.text


@pytest.mark.parametrize(
    "names",
    [
        ("bus", "car", "train"), ("beaker", "test tube", "toy train"), ("control", "test"),
        ("valid", "invalid"), ("mask", "no_mask"), ("mask", "face"), ("class_1", "class_2"),
        ("test_positive", "test_negative"), ("photos", "drawings"),
        ("known", "unknown"), ("A", "a"), ("masks", "gloves", "gowns"),
    ],
    ids=str,
)  # fmt: skip
def test_classes_whose_names_might_mislead(names):
    for k, name in enumerate(names):
        for i in range(3):
            put(f"{name}/{i}.png", 1, first=k + i * len(names))
    check(range(3 * len(names)), names=names)


@pytest.mark.parametrize(
    "copy", ["leaves/{tree}", "backup/again/{tree}", "{tree}/{tree}", "{tree} - Copy"]
)
def test_a_second_copy_is_left_out(copy, caplog):
    put("{tree}/{n}.png"), put(copy + "/{n}.png")
    check()
    assert "exact copies of other folders" in caplog.text


def test_numbered_folders_within_numbered_classes_are_no_nested_copy():
    put("{k}/{i}/{n}.png")
    refused("--labels=folders.*--labels=subfolders")
    check(names="012", labels="folders")


def test_a_nested_set_that_differs_is_still_no_class():
    put("{tree}/{n}.png"), put("leaves/{tree}/{n}.png", 6, first=9)
    check(range(15))


@pytest.mark.parametrize(
    ("picture", "mask"),
    [
        ("{tree}/a ({n}).png", "{tree}/a ({n})_mask.png"),
        ("{tree}/{n}.jpg", "{tree}/{n}_mask_1.png"),
        ("{tree}/{n}.jpg", "{tree}/seg-{n}.png"),
        ("{tree}/images/{n}.png", "{tree}/masks/{n}.png"),
        ("images/{tree}/{n}.jpg", "ground_truth/{tree}/{n}_mask.png"),
        ("{tree}/{n}.jpg", "Masks/{n}.png"),
        ("images/{tree}_{n}.jpg", "annotations/trimaps/{tree}_{n}.png"),
    ],
)
def test_masks_are_no_examples(picture, mask, caplog):
    put(picture), put(mask)
    for path in Path("data").glob(re.sub("{.*?}", "*", mask)):
        Image.open(path).point(lambda value: 255 * (value > 127)).save(path)
    check()
    assert "masks of other pictures" in caplog.text


def test_our_own_output_is_no_data_and_hides_none(command):
    put("{tree}/{n}.png", 30)
    quick = "--data=data", "--model=Dense(3)", "--epochs=1", "--shift=0"
    assert command("sweep", *quick, "--seeds=1", "--out=data/runs/sweep")[0] == 0
    for out in "data/ash", "data":
        assert command("train", *quick, "--noreport", f"--out={out}")[0] == 0
    assert command("explain", "data/ash")[0] == 0
    assert command("predict", "data/ash", "data/oak", "--output=data/answers.csv")[0] == 0
    check(range(30))


def test_two_levels_of_folders_are_a_question():
    for first, colour in (0, "colour"), (9, "grey"):
        put(colour + "/{tree}/{n}.png", first=first)
    refused("folders colour, grey .pass --labels=folders.*ash, elm, oak .pass --labels=subfolders")
    check(range(18), labels="subfolders")
    assert jc.load_data("data", labels="folders").classes == ("colour", "grey")


@pytest.mark.parametrize("pattern", ["train/{n}.png", "part_{k}/IMG_{n}.png", "DSC_{n}.png"])
def test_pictures_with_no_classes_are_refused(pattern):
    put(pattern), put("test/{n}.png", first=9)
    refused("Neither a table, nor the folders, nor the file names.*--labels")


def test_folders_can_be_declared_classes():
    put("part_{k}/{n}.png")
    check(names=("part_0", "part_1", "part_2"), labels="folders")


def test_file_names_label_other_splits_too():
    put("training/{k}_{n}.png"), put("evaluation/{k}_{n}.png", 3, first=9)
    check(range(12), test=range(9, 12), names="012")
    shutil.rmtree("data")
    put("train/{tree}/{n}.png"), put("test/{tree}_{n}.png", 3, first=9)
    check(range(12), test=range(9, 12))


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("obj{k}__{n}.png", ("obj0", "obj1", "obj2")),
        ("{tree}_{i}_1.png", TREES),
        ("{tree}_{n}_big.png", TREES),
    ],
)
def test_numbers_within_file_names(pattern, names):
    put(pattern)
    check(names=names)


def test_splits_in_file_names():
    put("train_{tree}_{n}.png"), put("test_{tree}_{n}.png", 3, first=9)
    check(range(12), test=range(9, 12))


def test_of_several_folds_the_first_is_taken():
    put("{tree}/{n}.png", 12)
    for fold, train, test in (1, 0, 9), (2, 3, 0):
        table(f"train{fold}.txt", "", "{tree}/{n}.png", 9, train)
        table(f"testlist{fold}.txt", "", "{tree}/{n}.png", 3, test)
    check(range(12), test=range(9, 12))


def test_a_table_of_other_facts_beside_the_labels():
    put("0000{n}.png"), table("truth.csv", "image,car,train,bus", "{n},{hot}")
    table("facts.csv", "image,sex,site", "{n},{odd},{i}")
    check(names=("car", "train", "bus"))


def test_spellings_of_a_class_are_one(caplog):
    caplog.set_level(logging.INFO)
    put("train/{tree}/{n}.png"), put("test/ASH/9.png", 1, first=9), put("train/Oak /10.png", 1, 10)
    check(range(11), test=[9])
    assert "ash and ASH" in caplog.text


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("filename,x,y,label", "{n}.png,{odd},{i},{tree}"),
        ("image,ash,oak,elm", "{n},{hot}"),
        ("id,species,width,height,score", "{n},{tree},8,{i},0.{n}"),
        ("annotator,choice,id,image", "1,{tree},{n},/data/upload/1/{n}.png"),
        ("path,class_id,class_name", "C:\\Users\\Ada\\My Pictures\\{n}.PNG,{k},{tree}"),
        ("url,diagnosis", "https://example.org/pictures/%3{n}.jpg?size=8,{tree}"),
        ("Leaves, spring 2024\nfile,label", "{n}.png,{tree}"),
        ("Leaves, spring 2024\n\nby Ada\nfile;label;", "{n};{tree};"),
        ("sep=|\nfile|label", " {n}.png | {tree} "),
        ("", "{tree}\t{n}.png"),
        ('"file","kind","size"', '"{n}","{n}.png","{tree}",1.{n}'),
        ("Image,Id", "{n}.png,{tree}"),
        ("file,label,valid", "{n}.png,{tree},{odd}"),
        ("file,ash,oak,elm,Unlabeled", "{n}.png,{hot},0"),
        (",Unnamed: 0,name,kind", "{n},{n},{n}.png,{tree}"),
    ],
)
def test_tables_of_labels(header, row):
    put("images_part_{i}/{n}.png"), table("labels.csv", header, row)
    for source in "data", "data/labels.csv", shutil.make_archive("all", "zip", "data"):
        check(source=source)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize(("name", "separator"), [("a.csv", ";"), ("a.csv", ","), ("a.txt", "\t")])
def test_encodings(encoding, name, separator):
    names = "frêne", "Größe", "niño’s"  # noqa: RUF001
    put("é{n}.png")
    rows = [("file", "label"), *((f"é{n}.png", names[n % 3]) for n in range(9))]
    Path("data", name).write_bytes(
        "".join(separator.join(x) + "\r\n" for x in rows).encode(encoding)
    )
    check(names=names), check(names=names, source=f"data/{name}")


def test_json_lines():
    for split, first in ("train", 0), ("test", 9):
        put(split + "/{n}.png", first=first)
        rows = [
            {"file_name": f"{n}.png", "label": n % 3, "boxes": [[1]]}
            for n in range(first, first + 9)
        ]
        Path(f"data/{split}/metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    check(range(18), test=range(9, 18), names="012")


@pytest.mark.parametrize(
    ("column", "train", "test"),
    [("split", "train", "test"), ("Usage", "Training", "PublicTest"), ("is_valid", "False", "True"),
     ("is_training_image", "1", "0"), ("data set", "train", "valid")],
)  # fmt: skip
def test_splits_by_a_column(column, train, test):
    put("all/{n}.png", 12)
    rows = [f"{n}.png,{TREES[n % 3]},{train if n < 9 else test}\n" for n in range(12)]
    Path("data/a.csv").write_text(f"file,kind,{column}\n" + "".join(rows))
    check(range(12), test=range(9, 12)), check(range(12), test=range(9, 12), source="data/a.csv")


def test_a_table_for_each_split_whose_pictures_share_names():
    for split, first in ("train", 0), ("val", 9), ("test", 18):
        for n in range(9):
            put(f"{split}_images/{n}.png", 1, first + n)
        table(f"{split}.csv", "id,label", "{n},{tree}")
    check(range(27), test=range(18, 27), val=range(9, 18))


def test_a_table_for_one_split_beside_class_folders_and_icons():
    put("Train/{k}/{n}.png"), put("Test/{n}.png", 6, 9), put("Meta/{k}.png", 3, 30)
    table("Test.csv", "Width,Roi.X1,ClassId,Path", "8,{odd},{k},Test/{n}.png", 6, 9)
    table("Meta.csv", "Path,ClassId,ShapeId", "Meta/{k}.png,{k},{odd}", 3, 30)
    for options in {}, {"labels": "Test.csv"}, {"labels": "data/Test.csv"}:
        check(range(15), test=range(9, 15), names="012", **options)
    for k in range(3):
        Path(f"data/Train/{k}").rename(f"data/Train/0000{k}")
    check(range(15), test=range(9, 15), names="012")


def test_annotations_without_a_header():
    (
        put("train/{tree}/images/{n}.png"),
        put("val/images/{n}.png", 6, 9),
        put("test/images/{n}.png", 3, 20),
    )
    table("train/boxes.txt", "", "{n}.png\t{odd}\t{i}\t7\t7")
    table("val/val_annotations.txt", "", "{n}.png\t{tree}\t{odd}\t{k}\t7\t7", 6, 9)
    Path("data/README.txt").write_text('Leaves, "of three\nkinds,,,\n')
    check(range(15), test=range(9, 15))


def test_lists_that_give_only_splits():
    put("images/{tree}/{n}.png", 12)
    table("meta/train.txt", "", "{tree}/{n}"), table("meta/test.txt", "", "{tree}/{n}", 3, 9)
    check(range(12), test=range(9, 12))


def test_numbers_in_a_table_stand_for_their_folders():
    put("train/{tree}/{n}.png"), put("test/{n}.png", 3, 9)
    (
        table("train.txt", "", "train/{tree}/{n}.png {k}"),
        table("test.txt", "", "test/{n}.png {k}", 3, 9),
    )
    check(range(12), test=range(9, 12))


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("sampleSubmission.csv", "{odd}"),
        ("predictions.csv", "{odd}"),
        ("test.csv", "0"),
        ("test.csv", ""),
    ],
)
def test_placeholders_are_no_labels(name, label):
    put("train/{n}.png"), put("test/{n}.png", 6, 9)
    table("train.csv", "id,label", "{n},{k}"), table(name, "id,label", "{n}," + label, 6, 9)
    check(names="012")


def test_several_columns_are_a_question():
    put("{n}.png", 12), table("a.csv", "patient,image_id,dx,sex", "p{n},{n},{tree},{odd}", 12)
    refused("a.csv: Cannot tell which column.*--label_column with one of: dx, sex.$")
    refused("no column 'd' for --label_column. There are patient, dx, sex", label_column="d")
    check(range(12), label_column="DX")


def test_a_table_beside_class_folders():
    put("{tree}/{n}.png", 12), table("sizes.csv", "file,width,height", "{n}.png,{odd},{k}", 12)
    check(range(12))
    table("who.csv", "file,camera", "{n}.png,c{odd}", 12)
    refused("folders ash, elm, oak .pass --labels=folders.*--label_column with one of: camera")
    check(range(12), labels="folders"), check(range(12), names=("c0", "c1"), label_column="camera")


def test_two_tables_that_disagree_are_a_question():
    (
        put("{n}.png"),
        table("a.csv", "file,label", "{n}.png,{tree}"),
        table("b.csv", "file,label", "{n}.png,x{odd}"),
    )
    refused("0.png is ash by the column label of a.csv, but x0 by .* b.csv. Pass .* --labels")
    check(labels="a.csv")


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("9.png,ash", "No picture.* named 9.png"),
        ("oak/0.png,oak", "No picture.* named oak/0.png"),
        ("0.png,oak", "both ash and oak, but multi-label"),
        ("0.png,", "Row 11 has no label"),
        ("0.png,ash, old", "Row 11 has more cells"),
    ],
)
def test_bad_rows(last, message):
    put("{tree}/{n}.png"), table("a.csv", "file,label", "{n}.png,{tree}")
    with Path("data/a.csv").open("a") as file:
        file.write(last)
    refused(f"a.csv: .*{message}", "data/a.csv")


def test_a_split_column_of_numbers_is_a_question():
    put("{n}.png"), table("a.csv", "file,label,split", "{n}.png,{tree},{odd}")
    refused("meant by 0, 1 in the column split")
    table("a.csv", "file,label,split\n8.png,elm,trian", "{n}.png,{tree},train", 8)
    refused("meant by trian in the column split")


def test_one_line_says_what_was_understood(command):
    put("train/{tree}/{n}.png"), put("test/{n}.png", 3, 9)
    table("test/answers.csv", "file,label", "{n}.png,{tree}", 3, 9)
    said = command("summary", "--data=data")[2].splitlines()
    assert said == [
        "Found 12 examples (9 train, 3 test): labels from the column label of test/answers.csv, "
        "folder names; splits from folder names."
    ]


@pytest.mark.parametrize(
    ("encoding", "names"),
    [("cp932", ("表紙", "表面", "ソファ")), ("cp932", ("表", "能", "猫")),
     ("cp850", ("niño", "Äpfel", "x")), ("utf-8", ("猫", "é", "x"))],
)  # fmt: skip
def test_a_zip_whose_names_state_no_encoding(encoding, names):
    put("{k}/{n}.png")
    stand_ins = [str(k) * len(name.encode(encoding)) + "~~" for k, name in enumerate(names)]
    with zipfile.ZipFile("a.zip", "w") as archive:
        for n in range(9):
            archive.write(f"data/{n % 3}/{n}.png", f"~~{stand_ins[n % 3]}/{n}.png")
    content = Path("a.zip").read_bytes()
    for stand_in, name in zip(stand_ins, names):
        content = content.replace(f"~~{stand_in}".encode(), b"./" + name.encode(encoding) + b"/.")
    Path("a.zip").write_bytes(content)
    assert Counter(check(names=names, source="a.zip").classes) == Counter(names)
