import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from PIL import Image

import jaxcnn as jc
from jaxcnn.cli.flags import flags_of, parse
from jaxcnn.cli.verbs import VERBS
from tests.helpers import write_pictures

ROOT = Path(__file__).parent.parent
TEXTS = {page: page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
each_page = pytest.mark.parametrize("page", sorted(TEXTS), ids=lambda page: page.name)


def examples(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", TEXTS[page], re.DOTALL))


def commands(page):
    lines = re.findall(r"\bjaxcnn (.+)", examples(page, "sh"))
    return [shlex.split(line, comments=True) for line in lines]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", TEXTS[page], re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples.py").write_text(examples(page, "python"), "utf-8")
    runpy.run_path("examples.py")


@each_page
def test_commands_are_understood(page, digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(digits, "runs/fast-1")
    for verb, *arguments in commands(page):
        parse(VERBS[verb], arguments)


@each_page
def test_links_lead_somewhere(page):
    for link, anchor in re.findall(r"\]\(([^:)#]*)#?([^:)]*)\)", TEXTS[page]):
        target = page.parent / link if link else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (link, anchor)


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_a_newcomers_commands_run(page, command, digits, mini, monkeypatch):
    monkeypatch.setattr("jaxcnn.recipes.tuned._GENERAL_WORK", 1)
    shutil.copytree(digits, "runs/fast-1")
    write_pictures(Path("photos"), {"cats": 5, "dogs": 5})
    for name in "digit.jpg", "page.jpg":
        Image.fromarray(255 - mini.test.images[0, ..., 0]).resize((200, 200)).save(name)
    for arguments in commands(ROOT / page):
        # The fixture has trained already, and other tests start the server.
        if arguments != ["train"] and "draw" not in arguments:
            status, _, error = command(*arguments)
            assert status == 0, error


def test_every_public_name_and_flag_is_documented():
    names = set(jc.__all__)
    for verb in VERBS.values():
        names.update(flags_of(verb))
    words = {*re.findall(r"\w+", "".join(TEXTS.values()))}
    assert not names - words
