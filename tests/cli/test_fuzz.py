"""Whatever is typed, the only error is `jc.Error`. tests/data does the same for tables."""

import random
import re
from contextlib import suppress
from pathlib import Path

import pytest

import jaxcnn as jc
from jaxcnn.cli import flags
from jaxcnn.cli.verbs import VERBS

VALUES = [
    *("0", "-1", "1", "2", "0.5", "1e12", "1e999", "-1e999", "1j", "9" * 20, "9" * 400, "9" * 5000),
    *("1999999999", "1048576", "None", "True", "...", "''", "'same'", "b'x'", "'\\ud800'", "nan"),
    *("()", "(1,)", "(2, 3)", "((0, 1), (2, 0))", "((),)", "[[0], [1]]", "{}", "{1}", "{[]: 1}"),
    *("Relu()", "(Relu(),)", "*[1]", "**{}", "lambda: 0", "\0", "\n", '"', "~x/y", "1,2", "é"),
]
MODELS = [
    "Standardize(), Conv(4, 3, 1, 'same', True, connections=1), BatchNorm(0.1, 1e-5), Dropout(0.5)",
    "Whiten(2), MaxPool(2, 2, 1), MeanPool(1, 1, 0), Subsample(2), Dense(3, init_scale=2)",
    "Residual(Conv(2, 1), shortcut=Conv(2, 1)), Parallel(Crop(4), Resize(4)), GlobalMeanPool()",
]


def mutated(text, chance):
    tokens = re.findall(r"[\w.'-]+|.|\n", text)
    for _ in range(chance.randint(1, 2)):
        values = [i for i, token in enumerate(tokens) if re.match(r"[\d']|True", token)]
        place = chance.choice(values if values and chance.random() < 0.7 else range(len(tokens)))
        tokens[place] = chance.choice(VALUES if chance.random() < 0.9 else [*tokens, ""])
    return "".join(tokens)


@pytest.mark.parametrize("seed", range(3))
def test_the_notation(seed):
    chance, understood = random.Random(seed), 0
    for _ in range(400):
        with suppress(jc.Error):
            model = jc.parse_model(mutated(chance.choice(MODELS), chance))
            assert jc.parse_model(repr(model)) == model
            understood += bool(repr(jc.summarize(model, (12, 12, 2))))
    assert 5 < understood < 200


@pytest.mark.parametrize("seed", range(3))
def test_flagfiles(seed, tmp_path):
    chance, understood, path = random.Random(seed), 0, tmp_path / "a.flags"
    options = flags.flags_of(VERBS["train"])
    names = [*options, *(f"no{name}" for name in options), "flagfile", "", "-"]
    for _ in range(500):
        line = (
            "--" + chance.choice(names) + chance.choice(["=", "=", " ", ""]) + chance.choice(VALUES)
        )
        text = mutated("--epochs=2\n--flip\n", chance) if chance.random() < 0.2 else line
        path.write_bytes(text.encode(chance.choice(["utf-8"] * 9 + ["utf-16", "cp1252"])))
        with suppress(jc.Error):
            _, given = flags.parse(VERBS["train"], [f"--flagfile={path}"])
            understood += bool(jc.Config(jc.Dense(1)).override(**flags.pick(given, jc.Config)))
    assert 20 < understood < 400


def test_the_options_of_a_config():
    values = [None, "3", b"3", -1, 10**400, 1e999, float("nan"), [], [[1]], {}, {1}, 1j, abs, ...]
    for name in vars(jc.Config(jc.Dense(1))):
        for value in values:
            with suppress(jc.Error):
                assert hash(jc.Config(jc.Dense(1)).override(**{name: value})) is not None


def test_a_flagfile_forgives_dashes(tmp_path):
    Path(path := tmp_path / "a.flags").write_text("--batch-size=7\n--label-smoothing 0.1")
    given = flags.parse(VERBS["train"], [f"--flagfile={path}"])[1]
    assert given == {"batch_size": 7, "label_smoothing": 0.1}
