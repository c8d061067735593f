"""Reading a model back from its `repr`, with `ast` and literals only: nothing is executed."""

import ast
import inspect
import re
from collections.abc import Iterable
from typing import Any

from jaxcnn.errors import ModelError, suggestion
from jaxcnn.layers import BUILT_IN, Layer, Sequential

_NAME = re.compile(r"(?:jc\.|jaxcnn\.)?(\w+)")  # as pasted from Python, too
_EXAMPLE = 'Write layers as in "Conv(20, 9), Relu(), MeanPool(2), Dense(10)".'


def parse_model(text: str, layers: Iterable[type[Layer]] = ()) -> Layer:
    """Read a model from text.

    Args:
        text: A layer as it is written in Python, or a list of layers, which is a `Sequential`.
        layers: Layer classes of your own to admit beside the built-in ones.

    >>> parse_model("Conv(8, 3, padding='same'), Relu(), Dense(10)")
    Sequential(Conv(8, 3, padding='same'), Relu(), Dense(10))
    """
    known = BUILT_IN | {layer.__name__: layer for layer in layers}
    try:
        # The brackets let a model run over several lines.
        model = _read(ast.parse(f"({text}\n)", mode="eval").body, known)
    except (SyntaxError, RecursionError, MemoryError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else "it is nested too deeply"
        raise ModelError(f"Cannot read the model {text[:200]!r} ({reason}). {_EXAMPLE}") from None
    parts = model if isinstance(model, tuple) else (model,)
    if not parts or not all(isinstance(part, Layer) for part in parts):
        raise ModelError(f"{text[:200]!r} is not a model. {_EXAMPLE}")
    return Sequential(*model) if isinstance(model, tuple) else model


def _read(node: ast.expr, known: dict[str, type[Layer]]) -> Any:
    if isinstance(node, ast.Tuple | ast.List):
        return tuple(_read(element, known) for element in node.elts)
    if isinstance(node, ast.Call) and (name := _NAME.fullmatch(ast.unparse(node.func))):
        layer = _look_up(name[1], known)
        arguments = [_read(argument, known) for argument in node.args]
        keywords = {str(keyword.arg): _read(keyword.value, known) for keyword in node.keywords}
        try:
            inspect.signature(layer).bind(*arguments, **keywords)
        except TypeError as error:
            names = ", ".join(inspect.signature(layer).parameters) or "no arguments"
            raise ModelError(
                f"{ast.unparse(node)}: {error}. {layer.__name__} takes {names}."
            ) from None
        return layer(*arguments, **keywords)
    try:
        return ast.literal_eval(node)
    except ValueError, TypeError:
        source = ast.unparse(node)
        hint = "Put words in quotes, as in 'same', and brackets after a layer, as in Relu()."
        raise ModelError(f"{source} is neither a layer nor a plain value. {hint}") from None


def _look_up(name: str, known: dict[str, type[Layer]]) -> type[Layer]:
    if name in known:
        return known[name]
    own = f"If it is your own, pass layers=[{name}] to load or parse_model in Python."
    raise ModelError(f"Unknown layer {name}. {suggestion(name, known)} {own}")
