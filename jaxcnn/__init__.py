"""Train convolutional image classifiers in seconds, in functional JAX.

The public names are listed in `__init__.pyi`. Each is imported when it is first used, so that
nobody waits for matplotlib who does not plot, and a process that decodes pictures needs no JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
