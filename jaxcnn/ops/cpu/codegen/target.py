"""The processor that code is generated for."""

import os
from dataclasses import dataclass
from functools import cache

from jaxcnn.errors import Error

MOST_THREADS = 32


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    lanes: int  # floats in a vector
    registers: int  # for vectors
    cache: int  # floats in a typical core's own cache
    threads: int
    bfloat16: bool = False  # whether it has an instruction for products of pairs of them


# Each instruction set's (lanes, registers, cache), and the processor features that it needs.
INSTRUCTION_SETS = {
    "avx512": ((16, 32, 250_000), {"avx512f", "avx512vl", "avx512dq", "avx512bw", "avx2", "fma"}),
    "avx2": ((8, 16, 125_000), {"avx2", "fma"}),
    "neon": ((4, 32, 250_000), {"neon"}),
    "none": (None, set()),
}


def host() -> Target:
    target = detect()
    assert target is not None
    return target


@cache
def detect() -> Target | None:
    """This processor with its widest vectors, or with $JAXCNN_ISA's; None if it has none."""
    import llvmlite.binding as llvm

    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    present = {name for name, is_present in features.items() if is_present}
    present |= {"neon"} if triple.startswith(("aarch64", "arm64")) else set()
    usable = [name for name, (_, needs) in INSTRUCTION_SETS.items() if needs <= present]
    if (name := os.environ.get("JAXCNN_ISA") or usable[0]) not in usable:
        raise Error(f"JAXCNN_ISA is {name!r}, but this processor takes {', '.join(usable)}.")
    if (vectors := INSTRUCTION_SETS[name][0]) is None:
        return None
    flags = features.flatten() + (",-avx512f" if name == "avx2" else "")
    has_bfloat16 = name == "avx512" and "avx512bf16" in present
    return Target(triple, llvm.get_host_cpu_name(), flags, *vectors, core_count(), has_bfloat16)


def core_count() -> int:
    """The cores to use, given the process's affinity and a container's CPU quota."""
    import loky

    return min(int(loky.cpu_count()), MOST_THREADS)
