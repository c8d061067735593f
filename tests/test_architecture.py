import inspect
import re
import tomllib
from pathlib import Path

import pytest

import jaxcnn as jc
from jaxcnn import layers

ROOT = Path(__file__).parent.parent


def test_there_are_at_most_eight_floors():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    assert len(contracts["contracts"][0]["layers"]) <= 8


def test_every_built_in_layer_is_exported():
    assert all(getattr(jc, name) is layer for name, layer in layers.BUILT_IN.items())


@pytest.mark.parametrize(
    "name", sorted({*jc.__all__} - {"Error", "RECIPES", "BACKBONES", "Progress"})
)
def test_a_public_name_documents_its_arguments(name):
    subject = getattr(jc, name)
    methods = [x for x, _ in inspect.getmembers(subject, inspect.isfunction) if x[0] != "_"]
    is_layer = name in layers.BUILT_IN
    for function in subject, *(getattr(subject, x) for x in methods if not is_layer):
        words = {"self", *re.findall(r"\w+", inspect.getdoc(function))}
        assert not inspect.signature(function).parameters.keys() - words, function
