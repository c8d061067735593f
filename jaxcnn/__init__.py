"""Train convolutional image classifiers in seconds, in functional JAX.

The public names are listed in `__init__.pyi`. Each is imported when it is first used, so that
nobody waits for matplotlib who does not plot, and a process that decodes pictures needs no JAX.
"""

import lazy_loader

from jaxcnn.errors import suggestion

_import, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"jaxcnn has no {name}. {suggestion(name, __all__)}")
    return _import(name)
