"""Compiles kernels with llvmlite, keeps their machine code, and registers it with XLA."""

import ctypes
import hashlib
import json
import re
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxcnn.ops.cpu.codegen.emit import Module, writing
from jaxcnn.ops.cpu.codegen.kernel import Kernel
from jaxcnn.ops.cpu.codegen.memory import Shape, View
from jaxcnn.ops.cpu.codegen.runtime import add_handler, runtime
from jaxcnn.ops.cpu.codegen.target import Target

_lock = threading.RLock()


@dataclass(frozen=True)
class Source:
    """What a kernel is made from. `write` gets a view of every buffer, by name."""

    description: str  # of all that `write` depends on but the shapes
    write: Callable[[dict[str, View]], None] = field(compare=False, repr=False)
    inputs: tuple[tuple[str, Shape], ...]
    outputs: tuple[tuple[str, Shape], ...]
    target: Target

    def kernel(self) -> Kernel:
        shapes: Mapping[str, Shape] = dict(self.inputs + self.outputs)
        with writing(kernel := Kernel(self.target, buffers=list(shapes))):
            self.write({name: View.whole(f"%{name}", shape) for name, shape in shapes.items()})
        return kernel


class Registered(NamedTuple):
    name: str  # for XLA, whose own cache finds a kernel by it
    unread: list[str]  # the inputs that need not be computed
    scratch_size: int


@cache
def register(source: Source) -> Registered:
    name = f"jaxcnn_{re.split(r'[^A-Za-z]', source.description)[0]}_{_digest(source)}"

    def build() -> tuple[Module, Any]:
        with writing(kernel := source.kernel()):
            sizes = [*(prod(shape) for _, shape in source.outputs), kernel.scratch_size]
            add_handler(kernel, name, {n: 4 * x for n, x in enumerate(sizes, len(source.inputs))})
        text = str(kernel)
        unread = [x for x, _ in source.inputs if not re.search(rf"ptr %{x}\b", text)]
        return kernel, [unread, kernel.scratch_size]

    with _lock:
        engine = _engine(source.target)
        facts = _load(engine, name, build)
        handler = ctypes.CFUNCTYPE(ctypes.c_void_p)(engine.get_function_address(name))
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
    return Registered(name, *facts)


def machine_code(module: Module) -> bytes:
    """An object file."""
    import llvmlite.binding as llvm

    machine, parsed = _machine(module.target), llvm.parse_assembly(str(module))
    # The generator has unrolled and vectorised already. More passes would only take time.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()  # Variables into registers
    passes.add_simplify_cfg_pass()
    passes.run(parsed, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(parsed))


@cache
def _machine(target: Target) -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    kind = llvm.Target.from_triple(target.triple)
    return kind.create_target_machine(target.cpu, target.features, opt=2, jit=True)


@cache
def _engine(target: Target) -> Any:
    import llvmlite.binding as llvm

    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(target))
    _load(engine, f"jaxcnn_runtime_{_digest(target)}", lambda: (runtime(target), None))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))  # A worker may still spin at exit.
    return engine


def _load(engine: Any, name: str, build: Callable[[], tuple[Module, Any]]) -> Any:
    """Link a module, from JAX's compilation cache if it is there. Returns the facts about it."""
    import llvmlite.binding as llvm

    if (entry := _cached(name)) is None:
        module, facts = build()
        entry = json.dumps(facts).encode() + b"\n" + machine_code(module)
        _store(name, entry)
    facts, _, code = entry.partition(b"\n")
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return json.loads(facts)


def _path(name: str) -> Path | None:
    """Within JAX's cache, if that is on a disk."""
    folder = jax.config.values["jax_compilation_cache_dir"]
    is_on = jax.config.values["jax_enable_compilation_cache"] and folder and Path(folder).is_dir()
    return Path(folder, "kernels", name) if is_on else None


def _cached(name: str) -> bytes | None:
    try:
        content = path.read_bytes() if (path := _path(name)) else b""
    except OSError:
        return None
    # Damaged machine code could do anything, so it carries a checksum.
    return content[32:] if content[:32] == hashlib.sha256(content[32:]).digest() else None


def _store(name: str, entry: bytes) -> None:
    if path := _path(name):
        with suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(hashlib.sha256(entry).digest() + entry)


def _digest(thing: object) -> str:
    return hashlib.sha256(_generator_digest() + repr(thing).encode()).hexdigest()[:24]


@cache
def _generator_digest() -> bytes:
    """A kernel changes only if its source, this package's code or LLVM does."""
    import llvmlite

    code = b"".join(map(Path.read_bytes, sorted(Path(__file__).parents[2].rglob("*.py"))))
    return hashlib.sha256(llvmlite.__version__.encode() + code).digest()
