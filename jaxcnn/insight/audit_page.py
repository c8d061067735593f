"""A web page with the pictures that an audit has found."""

from collections import Counter

from jaxcnn.data.findings import Audit
from jaxcnn.data.preprocess import Preprocess
from jaxcnn.errors import require_type
from jaxcnn.files import PathLike, unused, write_output
from jaxcnn.insight.panels import thumbnail
from jaxcnn.insight.templating import render

_MOST_SHOWN = 120  # of each problem


def write_audit(audit: Audit, path: PathLike) -> None:
    """Write a web page with the worst findings of each kind, as pictures with their names.

    Args:
        audit: The result of `audit`.
        path: The HTML file to write, which must not exist yet.
    """
    require_type(audit, Audit, "jc.audit(data)")
    examples, counts = audit.examples, Counter(finding.problem for finding in audit)
    viewable = Preprocess((), value_range=examples.value_range).viewable
    page = render(
        "audit.html",
        name="Audit",
        audit=audit,
        counts=counts,
        shown={x: [own for own in audit if own.problem == x][:_MOST_SHOWN] for x in counts},
        picture=lambda position: thumbnail(viewable(examples.images[position])),
    )
    write_output(unused(path), page.encode(errors="replace"))
