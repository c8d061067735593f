"""One of our modules as a single script, with the parts of jaxcnn that it uses copied into it."""

import ast
import re
from collections.abc import Collection, Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

_OURS = "jaxcnn"


def bundled(module: str, without: Collection[str] = ()) -> str:
    """The script's text. What it defines itself replaces the library's definition of that name.

    The modules `without` are left out, for branches that the script will never take.
    """
    kept: dict[str, tuple[str, ast.stmt]] = {}  # by name; each comes after those that it uses
    foreign, attributes = set[str](), set[str]()

    def use(home: str, name: str) -> None:
        if (
            home in without
            or (home, name) in seen
            or (home != module and name in _definitions(module))
        ):
            return
        seen.add((home, name))
        if node := _definitions(home).get(name):
            follow(home, node)
            assert kept.setdefault(name, (home, node))[0] == home, f"Two modules define {name}."
        elif origin := _imports(home).get(name):
            source, statement = origin
            use(source, name) if source.startswith(_OURS) else foreign.add(statement)

    def follow(home: str, statement: ast.AST) -> None:
        for node in _walk(statement, attributes):
            if isinstance(node, ast.Name):
                use(home, node.id)
            elif isinstance(node, ast.Attribute):
                attributes.add(node.attr)
                if isinstance(node.value, ast.Name) and (
                    inner := _modules(home).get(node.value.id)
                ):
                    use(inner, node.attr)

    # A method is kept once some attribute has its name, and may then use further ones.
    count = -1
    while count < (count := len(attributes)):
        kept.clear()
        seen = {(module, name) for name in _definitions(module)}
        follow(module, _tree(module))

    docstring, *own = (
        x for x in _tree(module).body if not isinstance(x, ast.Import | ast.ImportFrom)
    )
    imports = "\n".join(["from __future__ import annotations\n", *sorted(foreign, reverse=True)])
    parts = [*dict.fromkeys(kept.values()), *((module, node) for node in own)]
    texts = (_text(home, node, attributes) for home, node in parts)
    return "\n\n\n".join([f"{_text(module, docstring, attributes)}\n\n{imports}", *texts]) + "\n"


def _walk(node: ast.AST, attributes: Collection[str]) -> Iterator[ast.AST]:
    """As `ast.walk`, but not into methods that are unused."""
    yield node
    for child in ast.iter_child_nodes(node):
        if not (isinstance(node, ast.ClassDef) and _is_unused(child, attributes)):
            yield from _walk(child, attributes)


def _is_unused(member: ast.AST, attributes: Collection[str]) -> bool:
    return isinstance(member, ast.FunctionDef) and not (
        member.name in attributes or member.name.startswith("__")
    )


def _text(module: str, statement: ast.stmt, attributes: Collection[str]) -> str:
    """With its comments, but without unused methods or any mention of our modules."""
    members = statement.body if isinstance(statement, ast.ClassDef) else []
    dropped = [x for x in members if _is_unused(x, attributes)]
    dropped += [x for x in ast.walk(statement) if isinstance(x, ast.ImportFrom) and _is_ours(x)]
    numbers = {*_line_numbers(statement)}.difference(*map(_line_numbers, dropped))
    lines = _source(module).splitlines()
    text = "\n".join(lines[number - 1] for number in sorted(numbers))
    for name in _modules(module):
        text = re.sub(rf"(?<![\w.]){name}\.(?=\w)", "", text)
    return re.sub(r"\n{3,}", "\n\n", text).rstrip()


def _line_numbers(node: ast.stmt) -> range:
    first = min(own.lineno for own in (node, *getattr(node, "decorator_list", ())))
    return range(first, (node.end_lineno or first) + 1)


def _is_ours(statement: ast.ImportFrom) -> bool:
    return str(statement.module).startswith(_OURS)


@cache
def _source(module: str) -> str:
    return Path(find_spec(module).origin).read_text("utf-8")  # type: ignore[arg-type,union-attr]


@cache
def _tree(module: str) -> ast.Module:
    return ast.parse(_source(module))


@cache
def _definitions(module: str) -> dict[str, ast.stmt]:
    found: dict[str, ast.stmt] = {}
    for node in _tree(module).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            found[node.name] = node
        elif isinstance(node, ast.Assign):
            found |= {x.id: node for x in ast.walk(node.targets[0]) if isinstance(x, ast.Name)}
    return found


@cache
def _imports(module: str) -> dict[str, tuple[str, str]]:
    """For each name, the module that it is from and a statement that imports it."""
    found, tree = {}, _tree(module)
    inner = (x for x in ast.walk(tree) if isinstance(x, ast.ImportFrom) and _is_ours(x))
    for node in *tree.body, *inner:
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            source = getattr(node, "module", None)
            start = f"from {source} import" if source else "import"
            found[alias.asname or alias.name] = (
                source or alias.name,
                f"{start} {ast.unparse(alias)}",
            )
    return found


@cache
def _modules(module: str) -> dict[str, str]:
    """Those of ours that it imports whole, by their short names."""
    ours = {name: x for name, (x, _) in _imports(module).items() if x.startswith(_OURS)}
    packages = {name: x for name, x in ours.items() if find_spec(x).submodule_search_locations}  # type: ignore[union-attr]
    return {name: f"{x}.{name}" for name, x in packages.items() if find_spec(f"{x}.{name}")}
