"""The templates in `pages`. Whatever is put into them stays text."""

from pathlib import PurePath
from typing import Any

import jinja2

from jaxcnn.insight.panels import data_url

_pages = jinja2.Environment(
    loader=jinja2.PackageLoader("jaxcnn.insight", "pages"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_pages.filters["data_url"] = data_url
_pages.filters["percent"] = lambda x, n=1: "none" if x is None else f"{x:.{n}%}"
_pages.filters["file_name"] = lambda path: "/".join(PurePath(path).parts[-2:])
_pages.filters["number"] = "{:,}".format


def render(page: str, **values: Any) -> str:
    return _pages.get_template(page).render(**values)
