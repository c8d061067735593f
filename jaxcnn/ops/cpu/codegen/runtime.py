"""The generated code that all kernels share: it takes XLA's call, and runs the tasks on threads.

Waking a thread can take longer than a whole kernel. So the workers, which are borrowed from XLA's
pool, spin for a moment after each stage, watching a board for the next. The calling thread works
too, and never waits for a worker to arrive.
"""

from ctypes import sizeof
from dataclasses import dataclass

from jaxcnn.ops.cpu.codegen import xla_api
from jaxcnn.ops.cpu.codegen.emit import (
    Index,
    Int,
    Module,
    Value,
    Variable,
    call,
    current,
    emit,
    equal,
    function,
    less,
    loop,
    repeat,
    statement,
    when,
    where,
    writing,
)
from jaxcnn.ops.cpu.codegen.kernel import Kernel
from jaxcnn.ops.cpu.codegen.target import MOST_THREADS, Target

SPINS = 1500  # before an idle worker goes back to XLA: some tens of microseconds
MOST_BUFFERS = 32
_LINE = 64  # bytes; counters that different threads change lie this far apart
_HUGE_PAGE, _MADV_HUGEPAGE = 2 << 20, 14
_FREE, _CLOSED = 0, 1  # what the board shows when it does not show a job's address


@dataclass(frozen=True)
class Word:
    """An integer in memory that threads share. Every access is atomic."""

    address: Int
    type: str = "i64"

    def __getitem__(self, index: Index) -> Word:
        return Word(self.address + index * 8)

    def _pointer(self) -> str:
        return "ptr " + emit(f"inttoptr {self.address} to ptr")

    def get(self) -> Int:
        return Int(emit(f"load atomic i64, {self._pointer()} seq_cst, align 8"))

    def set(self, value: Index) -> None:
        new = f"{self.type} {Int.of(value).name}"
        statement(f"store atomic {new}, {self._pointer()} release, align {int(self.type[1:]) // 8}")

    def add(self, amount: int) -> Int:
        """Returns the value from before."""
        return Int(emit(f"atomicrmw add {self._pointer()}, i64 {amount} seq_cst"))

    def replace(self, old: Index, new: Index) -> Value:
        """Set it to `new` if it is `old`. Returns whether it was."""
        result = emit(f"cmpxchg {self._pointer()}, {Int.of(old)}, {Int.of(new)} seq_cst seq_cst")
        return Value(emit(f"extractvalue {{i64, i1}} {result}, 1"), "i1")


class Job:
    """A stage that is running. Each thread has a range of its tasks, and a cursor in that range."""

    BYTES = _LINE * (1 + MOST_THREADS)

    def __init__(self, address: Int) -> None:
        self.address = address
        self.stage, self.buffers, self.tasks, self.threads = (Word(address)[i] for i in range(4))

    def cursor(self, thread: Index) -> Word:
        return Word(self.address + (thread + 1) * _LINE)

    def first_task(self, thread: Index) -> Int:
        return self.tasks.get() * thread // self.threads.get()


class Board:
    """The one job that is open to workers, how many are in it, and which workers there are."""

    BYTES = _LINE * 2 + 8 * MOST_THREADS

    def __init__(self) -> None:
        address = _address_of("board")
        self.job, self.busy, self.is_hired = (Word(address + i * _LINE) for i in range(3))


def runtime(target: Target) -> Module:
    with writing(module := Module(target)):
        zeros = f"[{Board.BYTES} x i8] zeroinitializer"
        module.definitions["board"] = f"@board = internal global {zeros}, align {_LINE}"
        with function("jaxcnn_work", 2) as (job, thread):
            _work(Job(job), thread)
        with function("jaxcnn_worker", 1) as (thread,):
            _worker(thread)
        with function("jaxcnn_run", 5) as arguments:
            _run(*arguments)
        with function("jaxcnn_begin", 2) as (frame, buffers):
            _begin(frame, Word(buffers))
    return module


def add_handler(kernel: Kernel, name: str, written: dict[int, int]) -> None:
    """Define the function that XLA calls. `written` has the bytes of those buffers, by number."""
    with function(name, 1) as (frame,):
        buffers = _on_stack(8 * MOST_BUFFERS)
        call("jaxcnn_begin", "i64", frame, buffers)
        with when(~_asks_for_metadata(frame)):
            for index, size in written.items():
                if size >= _HUGE_PAGE // 2 and "linux" in kernel.target.triple:
                    _ask_for_huge_pages(Word(buffers)[index].get(), size)
            for stage, tasks in kernel.stages:
                counts = map(Int.of, (tasks, min(tasks, kernel.target.threads)))
                call("jaxcnn_run", "i64", frame, _address_of(stage), buffers, *counts)


def _begin(frame: Int, buffers: Word) -> None:
    """List the buffers' addresses; or, if XLA only asks about the handler, tell it our version."""
    with when(is_question := _asks_for_metadata(frame)):
        extension = _field(frame, xla_api.CallFrame.extension_start)
        metadata = _field(extension, xla_api.MetadataExtension.metadata)
        version = metadata + xla_api.Metadata.api_version.offset
        Word(version).set(sizeof(xla_api.Version))
        Word(version + xla_api.Version.major_version.offset, "i32").set(xla_api.VERSION[0])
        Word(version + xla_api.Version.minor_version.offset, "i32").set(xla_api.VERSION[1])
        Word(metadata + xla_api.Metadata.traits.offset, "i32").set(0)
    with when(~is_question):
        for member in xla_api.CallFrame.args, xla_api.CallFrame.rets:  # They are laid out alike.
            count = _field(frame + member.offset, xla_api.Args.size)
            items = Word(_field(frame + member.offset, xla_api.Args.args))
            for index in loop(count):
                buffers[index].set(_field(items[index].get(), xla_api.Buffer.data))
            buffers = buffers[count]


def _asks_for_metadata(frame: Int) -> Value:
    extension, kind = _field(frame, xla_api.CallFrame.extension_start), Variable(Int.of(0))
    with when(~equal(extension, 0)):
        kind.value = _field(extension, xla_api.MetadataExtension.type) % 2**32  # It has 32 bits.
    return equal(kind.value, xla_api.METADATA_EXTENSION)


def _run(frame: Int, stage: Int, buffers: Int, tasks: Int, threads: Int) -> None:
    board, job = Board(), Job(_on_stack(Job.BYTES))
    for word, value in zip((job.stage, job.buffers, job.tasks, job.threads),
                           (stage, buffers, tasks, threads)):  # fmt: skip
        word.set(value)
    for thread in loop(threads):
        job.cursor(thread).set(job.first_task(thread))
    # While another kernel has the board, do the tasks alone, and ask again after each.
    is_posted, own = Variable(Int.of(0)), job.cursor(0)
    with repeat() as go_on_if:
        go_on_if(less(1, threads) & less(own.get(), job.first_task(1)))
        is_posted.value = Int(emit(f"zext {board.job.replace(_FREE, job.address)} to i64"))
        go_on_if(equal(is_posted.value, 0))
        _call_at(stage, buffers, own.add(1), Int.of(0))
    with when(equal(is_posted.value, 1)):
        for thread in loop(1, threads):
            hired = board.is_hired[thread]
            with when(equal(hired.get(), 0)), when(hired.replace(0, 1)):
                _schedule_worker(frame, thread)
    call("jaxcnn_work", "i64", job.address, Int.of(0))
    with when(equal(is_posted.value, 1)):
        board.job.replace(job.address, _CLOSED)
        with repeat() as go_on_if:
            go_on_if(less(0, board.busy.get()))
            _pause()
        board.job.set(_FREE)


def _work(job: Job, thread: Int) -> None:
    """Do the thread's own range, whose images its cache still holds, then steal from the others."""
    for turn in loop(job.threads.get()):
        owner = (thread + turn) % job.threads.get()
        stop = job.first_task(owner + 1)
        with repeat() as go_on_if:
            go_on_if(less(job.cursor(owner).get(), stop))  # Looking disturbs its owner less.
            go_on_if(less(task := job.cursor(owner).add(1), stop))
            _call_at(job.stage.get(), job.buffers.get(), task, thread)


def _worker(thread: Int) -> None:
    board, idle = Board(), Variable(Int.of(0))
    with repeat() as go_on_if:
        go_on_if(less(idle.value, SPINS))
        shown = board.job.get()
        idle.value = where(equal(shown, _FREE), idle.value + 1, Int.of(0))
        with when(less(_CLOSED, shown)):
            board.busy.add(1)  # From here on, a job that is seen to be open stays in memory.
            job = Job(board.job.get())
            with when(less(_CLOSED, job.address)), when(less(thread, job.threads.get())):
                call("jaxcnn_work", "i64", job.address, thread)
                board.job.replace(job.address, _CLOSED)
            board.busy.add(-1)
        _pause()
    board.is_hired[thread].set(0)


def _schedule_worker(frame: Int, thread: Index) -> None:
    size = sizeof(xla_api.ScheduleArgs)
    request, context = _on_stack(size), _field(frame, xla_api.CallFrame.ctx)
    for index, value in enumerate((size, 0, context, _address_of("jaxcnn_worker"), thread)):
        Word(request)[index].set(value)
    api = _field(frame, xla_api.CallFrame.api)
    _call_at(_field(api, xla_api.Api.ThreadPool_Schedule), request)


def _ask_for_huge_pages(address: Int, size: int) -> None:
    """XLA's memory is new in every call, and Linux maps it four times as fast in huge pages."""
    start = address // _HUGE_PAGE * _HUGE_PAGE
    length = (address - start + size + _HUGE_PAGE - 1) // _HUGE_PAGE * _HUGE_PAGE
    call("madvise", "i32", start, length, Value(str(_MADV_HUGEPAGE), "i32"))


def _pause() -> None:
    if current().target.triple.startswith("x86"):
        call("llvm.x86.sse2.pause", "void")
    else:
        call("llvm.aarch64.isb", "void", Value("15", "i32"))


def _field(address: Int, member: object) -> Int:
    return Word(address + member.offset).get()  # type: ignore[attr-defined]


def _on_stack(size: int) -> Int:
    slot = emit(f"alloca [{size} x i8], align {_LINE}", at_entry=True)
    return Int(emit(f"ptrtoint ptr {slot} to i64"))


def _address_of(name: str) -> Int:
    return Int(emit(f"ptrtoint ptr @{name} to i64"))


def _call_at(address: Int, *arguments: Int) -> None:
    pointer = emit(f"inttoptr {address} to ptr")
    emit(f"call i64 {pointer}({', '.join(map(str, arguments))})")
