"""Integers, vectors and loops that write LLVM IR as Python runs over them.

As under `jax.jit`, Python's own `for` and `if` run while the code is written, and so unroll.
`loop` and `when` become part of the code.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Self

import numpy as np

from jaxcnn.ops.cpu.codegen.target import Target


@dataclass
class Module:
    """The code that is being written."""

    target: Target
    definitions: dict[str, str] = field(default_factory=dict)  # by name
    lines: list[str] = field(default_factory=list)  # of the current function
    numbers: Iterator[int] = field(default_factory=count)

    def __str__(self) -> str:
        return "\n".join([f'target triple = "{self.target.triple}"', *self.definitions.values()])


_module: ContextVar[Module] = ContextVar("module")
current = _module.get


@contextmanager
def writing(module: Module) -> Iterator[None]:
    token = _module.set(module)
    try:
        yield
    finally:
        _module.reset(token)


def lanes() -> int:
    return current().target.lanes


def emit(instruction: str, at_entry: bool = False) -> str:
    """Write an instruction, and return the name of its result."""
    module = current()
    name = f"%v{next(module.numbers)}"
    module.lines.insert(0 if at_entry else len(module.lines), f"{name} = {instruction}")
    return name


def statement(instruction: str) -> None:
    current().lines.append(instruction)


def call(name: str, result: str, *arguments: Value) -> str:
    """Call a function by name: one of this module's, another module's, or an LLVM intrinsic."""
    types = ", ".join(argument.type for argument in arguments)
    current().definitions.setdefault(name, f"declare {result} @{name}({types})")
    instruction = f"call {result} @{name}({', '.join(map(str, arguments))})"
    if result != "void":
        return emit(instruction)
    statement(instruction)
    return ""


@contextmanager
def function(name: str, arguments: int, linkage: str = "") -> Iterator[list[Int]]:
    """Define a function that takes so many integers or addresses, and returns 0."""
    module, given = current(), [Int(f"%argument{index}") for index in range(arguments)]
    outer, module.lines = module.lines, []
    yield given
    head = f"define {linkage} i64 @{name}({', '.join(map(str, given))}) nounwind {{"
    module.definitions[name] = "\n".join([head, *module.lines, "ret i64 0", "}"])
    module.lines = outer


@dataclass(frozen=True, eq=False)
class Value:
    """The result of an instruction."""

    name: str
    type: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("This value is known only when the kernel runs; use `when` or `where`.")

    def __and__(self, other: Self) -> Self:
        return type(self)(emit(f"and {self}, {other.name}"), self.type)

    def with_constant(self, operation: str, number: int) -> Value:
        """For vectors of integers."""
        return Value(emit(f"{operation} {self}, splat (i32 {number})"), self.type)

    def __invert__(self) -> Value:
        return Value(emit(f"xor {self}, true"), self.type)

    def __or__(self, other: Self) -> Self:
        return type(self)(emit(f"or {self}, {other.name}"), self.type)


@dataclass(frozen=True, eq=False)
class Int(Value):
    """A 64-bit integer: an index or an address."""

    type: str = "i64"

    @staticmethod
    def of(value: Index) -> Int:
        return value if isinstance(value, Int) else Int(str(int(value)))

    def _with(self, operation: str, other: Index, neutral: int | None = None) -> Int:
        if other == neutral:
            return self
        return Int(emit(f"{operation} {self}, {Int.of(other).name}"))

    def compare(self, relation: str, other: Index) -> Value:
        return Value(emit(f"icmp {relation} {self}, {Int.of(other).name}"), "i1")

    def __add__(self, other: Index) -> Int:
        return self._with("add nsw", other, neutral=0)

    def __sub__(self, other: Index) -> Int:
        return self._with("sub nsw", other, neutral=0)

    def __rsub__(self, other: int) -> Int:
        return Int.of(other) - self

    def __mul__(self, other: Index) -> Int:
        return self._with("mul nsw", other, neutral=1)

    def __floordiv__(self, other: Index) -> Int:
        """For numbers that are not negative, like `%`."""
        return self._with("udiv", other, neutral=1)

    def __mod__(self, other: Index) -> Int:
        return self._with("urem", other)

    __radd__, __rmul__ = __add__, __mul__


Index = int | Int


def less(a: Index, b: Index) -> Value:
    return Int.of(a).compare("slt", b)


def equal(a: Index, b: Index) -> Value:
    return Int.of(a).compare("eq", b)


def least(a: Index, b: Index) -> Index:
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b)
    return where(less(a, b), Int.of(a), Int.of(b))


def most(a: Index, b: Index) -> Index:
    if isinstance(a, int) and isinstance(b, int):
        return max(a, b)
    return where(less(a, b), Int.of(b), Int.of(a))


def floats(width: int) -> str:
    return f"<{width} x float>"


class Vec(Value):
    """A register full of floats. A product and a sum may be rounded as one operation."""

    @staticmethod
    def of(value: Vec | Int | float) -> Vec:
        """The vector with this number in every lane."""
        if isinstance(value, Vec):
            return value
        if isinstance(value, Int):
            return Vec.broadcast(emit(f"sitofp {value} to float"))
        bits = np.float64(np.float32(value)).view(np.uint64)
        return Vec(f"splat (float 0x{bits:016X})", floats(lanes()))

    @staticmethod
    def broadcast(scalar: str) -> Vec:
        one = emit(f"insertelement {floats(1)} poison, float {scalar}, i32 0")
        return shuffle(Vec(one, floats(1)), None, [0] * lanes())

    def _with(self, operation: str, other: Vec | float) -> Vec:
        return Vec(emit(f"{operation} contract {self}, {Vec.of(other).name}"), self.type)

    def compare(self, relation: str, other: Vec | float) -> Value:
        return Value(emit(f"fcmp {relation} {self}, {Vec.of(other).name}"), f"<{lanes()} x i1>")

    def intrinsic(self, name: str, *others: Vec | float) -> Vec:
        arguments = self, *map(Vec.of, others)
        return Vec(call(f"llvm.{name}.v{lanes()}f32", self.type, *arguments), self.type)

    def __add__(self, other: Vec | float) -> Vec:
        return self._with("fadd", other)

    def __sub__(self, other: Vec | float) -> Vec:
        return self._with("fsub", other)

    def __rsub__(self, other: float) -> Vec:
        return Vec.of(other) - self

    def __mul__(self, other: Vec | float) -> Vec:
        return self._with("fmul", other)

    def __truediv__(self, other: Vec | float) -> Vec:
        return self._with("fdiv", other)

    def __rtruediv__(self, other: float) -> Vec:
        return Vec.of(other) / self

    def __lt__(self, other: Vec | float) -> Value:
        return self.compare("olt", other)

    def __gt__(self, other: Vec | float) -> Value:
        return self.compare("ogt", other)

    __radd__, __rmul__ = __add__, __mul__

    def fma(self, factor: Vec | float, addend: Vec | float) -> Vec:
        """self · factor + addend, always rounded once."""
        return self.intrinsic("fma", factor, addend)

    def bits(self) -> Value:
        """The same register, as integers."""
        integers = f"<{lanes()} x i32>"
        return Value(emit(f"bitcast {self} to {integers}"), integers)

    @staticmethod
    def from_bits(bits: Value) -> Vec:
        return Vec(emit(f"bitcast {bits} to {floats(lanes())}"), floats(lanes()))

    def paired_with(self, other: Vec) -> Vec:
        """Both rounded to bfloat16, which is a float's upper half, and put in one lane."""
        low, high = (vector.bits().with_constant("add", 0x8000) for vector in (self, other))
        return Vec.from_bits(low.with_constant("lshr", 16) | high.with_constant("and", -0x10000))

    def dot_pairs(self, factor: Vec, addend: Vec) -> Vec:
        """As `fma`, for lanes that hold pairs: both products are added."""
        kind = f"<{2 * lanes()} x bfloat>"
        pairs = (Value(emit(f"bitcast {vector} to {kind}"), kind) for vector in (self, factor))
        return Vec(call("llvm.x86.avx512bf16.dpbf16ps.512", self.type, addend, *pairs), self.type)

    def first(self, width: int) -> Vec:
        """With zeros in all lanes but the first so many."""
        return shuffle(self, Vec.of(0), [i if i < width else lanes() for i in range(lanes())])

    def sum(self) -> Vec:
        """The sum of the lanes, in every lane."""
        for bit in range(lanes().bit_length() - 1):
            self += shuffle(self, None, [lane ^ (1 << bit) for lane in range(lanes())])
        return self


def shuffle(a: Vec, b: Vec | None, picks: Sequence[int]) -> Vec:
    """Pick lanes by number; those of `b` are numbered after those of `a`."""
    numbers = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
    second = f"{a.type} poison" if b is None else b
    return Vec(emit(f"shufflevector {a}, {second}, {numbers}"), floats(len(picks)))


def where[V: (Int, Vec)](condition: Value, a: V, b: V) -> V:
    return type(a)(emit(f"select {condition}, {a}, {b}"), a.type)


class Variable[V: (Int, Vec)]:
    """A value that a loop changes. LLVM keeps it in a register."""

    def __init__(self, start: V) -> None:
        self._like: V = start
        self._slot = emit(f"alloca {start.type}", at_entry=True)
        self.value = start

    @property
    def value(self) -> V:
        return type(self._like)(emit(f"load {self._like.type}, ptr {self._slot}"), self._like.type)

    @value.setter
    def value(self, new: V) -> None:
        statement(f"store {new}, ptr {self._slot}")


def _labels(number: int) -> list[str]:
    return [f"label{next(current().numbers)}" for _ in range(number)]


@contextmanager
def when(condition: Value) -> Iterator[None]:
    inside, after = _labels(2)
    statement(f"br {condition}, label %{inside}, label %{after}\n{inside}:")
    yield
    statement(f"br label %{after}\n{after}:")


@contextmanager
def repeat() -> Iterator[Any]:
    """An endless loop. Gives a function that leaves it unless its argument holds."""
    top, after = _labels(2)

    def go_on_if(condition: Value) -> None:
        (onward,) = _labels(1)
        statement(f"br {condition}, label %{onward}, label %{after}\n{onward}:")

    statement(f"br label %{top}\n{top}:")
    yield go_on_if
    statement(f"br label %{top}\n{after}:")


def loop(start: Index, stop: Index | None = None, step: int = 1) -> Iterator[Index]:
    """As `range`, but Python runs the body once, and the kernel repeats it."""
    start, stop = (0, start) if stop is None else (start, stop)
    if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
        yield from range(start, stop, step)
        return
    counter = Variable(Int.of(start))
    with when(less(start, stop)), repeat() as go_on_if:
        yield (index := counter.value)
        counter.value = following = index + step
        go_on_if(less(following, stop))


def grid(*counts: Index) -> Iterator[tuple[Index, ...]]:
    """Nested loops, the last innermost."""
    if not counts:
        yield ()
        return
    for index in loop(counts[0]):
        for others in grid(*counts[1:]):
            yield index, *others


def unravel(index: Index, counts: Sequence[int]) -> tuple[Index, ...]:
    """The place in a grid of its `index`th point."""
    place: list[Index] = []
    for size in reversed(counts[1:]):
        place.insert(0, index % size if size > 1 else 0)
        index //= size
    return index if counts[0] > 1 else 0, *place
