import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    for link in re.findall(r"\]\(([^:)#]+)[#)]", text):
        assert (page.parent / link).exists()
    monkeypatch.chdir(tmp_path)
    Path("examples.py").write_text("".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)))
    runpy.run_path("examples.py")
