"""Runs kernels outside XLA, with guards round every buffer: natively, or for NEON under qemu."""

import ctypes
import mmap
import subprocess
import tempfile
from math import prod
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np

from jaxcnn.ops.cpu.codegen import compiler
from jaxcnn.ops.cpu.codegen.emit import Int, call, emit, function, loop, writing

GUARD = 1024  # floats
# Guards, scratch memory and outputs start as this NaN, so that reading them spoils the results.
CANARY = np.uint32(0x7FC0DEAD)


def run(source, arrays):
    """The kernel's outputs, by name, for the inputs in `arrays`."""
    kernel = source.kernel()
    with writing(kernel), function("all_tasks", 1) as (buffers,):
        for stage, tasks in kernel.stages:
            for turn in loop(tasks):  # Backwards, since no task may count on another.
                task = Int.of(tasks - 1 - turn)
                call(stage, "i64", buffers, task, task % kernel.target.threads)
    contents = [np.float32(arrays[name]).ravel().view(np.uint32) for name, _ in source.inputs]
    sizes = [prod(shape) for _, shape in source.outputs] + [kernel.scratch_size]
    contents += [np.full(size, CANARY) for size in sizes]
    is_native = kernel.target.triple == llvm.get_process_triple()
    results = (_natively if is_native else _under_qemu)(kernel, contents)
    for before, after in zip(contents[: len(source.inputs)], results):
        assert (before == after).all(), "An input was changed."
    outputs = zip(source.outputs, results[len(source.inputs) :])
    return {name: flat.view(np.float32).reshape(shape) for (name, shape), flat in outputs}


def run_last_task(source, ends, shape):
    """For huge arrays: the end of the output, given the `ends` of the inputs."""
    kernel = source.kernel()
    with writing(kernel), function("all_tasks", 1) as (addresses,):
        for stage, tasks in kernel.stages:
            for task in loop(tasks - 1 if tasks > 1000 else 0, tasks):
                call(stage, "i64", addresses, Int.of(task), Int.of(0))
    sizes = [prod(shape) for _, shape in source.inputs + source.outputs] + [kernel.scratch_size]
    unreserved = mmap.MAP_PRIVATE | 0x4000
    buffers = [np.frombuffer(mmap.mmap(-1, 4 * n, unreserved), np.float32) for n in sizes]
    for buffer, end in zip(buffers, ends):
        buffer[-end.size :] = end.ravel()
    _call(kernel, buffers)
    return buffers[len(ends)][-prod(shape) :].reshape(shape)


def _call(kernel, buffers):
    code = compiler.machine_code(kernel)
    machine = llvm.Target.from_triple(kernel.target.triple).create_target_machine()
    with llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine) as engine:
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        addresses = np.uint64([buffer.ctypes.data for buffer in buffers])
        address = engine.get_function_address("all_tasks")
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)(addresses.ctypes.data)


def _natively(kernel, contents):
    """Each buffer ends at a page that may not even be read."""
    regions = []
    for content in contents:
        size = -(-(content.nbytes + 4 * GUARD) // mmap.PAGESIZE) * mmap.PAGESIZE
        region = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint32)[: size // 4]
        region[:], region[-content.size :] = CANARY, content
        end = ctypes.c_void_p(region.ctypes.data + size)
        assert ctypes.CDLL(None).mprotect(end, mmap.PAGESIZE, 0) == 0
        regions.append(region)
    buffers = [region[-content.size :] for region, content in zip(regions, contents)]
    _call(kernel, buffers)
    assert all((region[: -x.size] == CANARY).all() for region, x in zip(regions, contents))
    return [buffer.copy() for buffer in buffers]


def _under_qemu(kernel, contents):
    """A bare program reads all the memory from its input, and writes it to its output."""
    guard = np.full(GUARD, CANARY)
    parts = [guard, *(part for content in contents for part in (content, guard))]
    starts, memory = np.cumsum([part.size for part in parts]), np.concatenate(parts)
    pointers = [f"ptr getelementptr (float, ptr @memory, i64 {n})" for n in starts[:-1:2]]
    kernel.definitions["memory"] = f"@memory = global [{memory.size} x float] zeroinitializer"
    kernel.definitions["list"] = f"@list = global [{len(pointers)} x ptr] [{', '.join(pointers)}]"
    with writing(kernel), function("_start", 0):
        _system_call(63, 0, memory.nbytes)  # read
        call("all_tasks", "i64", Int(emit("ptrtoint ptr @list to i64")))
        _system_call(64, 1, memory.nbytes)  # write
        _system_call(93, 0, 0)  # exit
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "kernel.o").write_bytes(compiler.machine_code(kernel))
        (folder / "system.s").write_text(
            ".globl system_call\nsystem_call: mov x8, x3\nsvc 0\nret\n"
        )
        memory.tofile(folder / "before")
        steps = """aarch64-linux-gnu-as system.s -o system.o
            aarch64-linux-gnu-ld kernel.o system.o -o program
            qemu-aarch64 program < before > after"""
        subprocess.run(["sh", "-ec", steps], cwd=folder, check=True)
        after = np.split(np.fromfile(folder / "after", np.uint32), starts[:-1])
    assert all((part == CANARY).all() for part in after[::2])
    return after[1::2]


def _system_call(number, descriptor, size):
    memory = Int(emit("ptrtoint ptr @memory to i64"))
    call("system_call", "i64", Int.of(descriptor), memory, Int.of(size), Int.of(number))
