"""The verbs `train` and `sweep`."""

import logging
from collections.abc import Callable
from concurrent import futures
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import jax

import jaxcnn as jc
from jaxcnn.cli import display, hosts
from jaxcnn.cli.flags import pick, with_flags_of
from jaxcnn.cli.job import output_folder, read_job, with_saved
from jaxcnn.errors import RunError, UsageError
from jaxcnn.files import naming, quoted, write_output
from jaxcnn.options import NOT_NEGATIVE, Count
from jaxcnn.tables import format_table

log = logging.getLogger(__name__)

_Interval = Annotated[float | None, NOT_NEGATIVE, "Seconds between checkpoints. Default: 30."]


@with_flags_of(read_job, jc.Config, hosts.joined)
def train(
    *,
    checkpoint_seconds: _Interval = None,
    report: Annotated[bool, "Write report.html. This is the default."] = True,
    tensorboard: Annotated[bool, "Write the loss and accuracy for TensorBoard."] = False,
    **flags: Any,
) -> None:
    """Train a network, print its test accuracy and save it.

    Usage: jaxcnn train [--recipe=NAME] [--data=NAME|PATH] [--out=DIR] [--flagfile=FILE] [--FLAGS]

    The recipe gives every option that no flag does.
    """
    if any(pick(flags, hosts.joined).values()) and not flags.get("out"):
        raise UsageError("Several hosts need the same --out.")
    with hosts.joined(**pick(flags, hosts.joined)):
        name, config, data = read_job(**with_saved(flags))
        with output_folder("train", flags.get("out"), name) as folder, ExitStack() as cleanup:
            page = _report_path(folder) if report else None
            callbacks = display.callbacks(cleanup, folder / "tensorboard" if tensorboard else None)
            job = partial(jc.train, config, data, out=folder, checkpoint_seconds=checkpoint_seconds)
            run = _in_thread(partial(job, resume=flags.get("resume", False)), callbacks)
        if jax.process_index():
            return
    print(f"Trained in {run.seconds:.1f} s and saved in {folder}")
    if config.validates:
        best = max(run.history, key=lambda record: record.validation_accuracy or 0)
        kept = "the best epoch" if best.step else "the solved head, which no epoch improved on"
        print(f"Kept {kept}, with {best.validation_accuracy or 0:.2%} on validation images")
    score = jc.evaluate(run, data.test) if data.test else None
    if score is None:
        log.warning("There is no score, since no image is left to test on.")
    elif score.on_training_images and data.source != "digits5x5":
        log.warning("There is no score: the initial weights were trained on all the test images.")
    else:
        title = "Validation accuracy" if data.validation else "Test accuracy"
        interval = "95% interval: {:.2%} to {:.2%}".format(*score.interval)
        print(f"{title}: {score.accuracy:.2%} of {score.count:,} images ({interval})", flush=True)
    if page:
        jc.write_report(run, data, page, score)
        log.info(f"See how it works and where it errs in {page}")


def _report_path(folder: Path) -> Path:
    with naming(page := folder / "report.html"):
        if page.exists() and "· jaxcnn</title>".encode() not in page.read_bytes():
            raise RunError("It is not a report of jaxcnn's. Move it, or pass --noreport.")
    return page


def _in_thread(job: Callable[..., jc.Run], callbacks: list[display.Callback]) -> jc.Run:
    """This thread only waits, so that it hears Ctrl-C even while XLA compiles."""
    latest: list[jc.Progress] = []

    def tell(progress: jc.Progress) -> None:
        latest[:] = [progress]
        for callback in callbacks:
            callback(progress)

    training = futures.ThreadPoolExecutor(1).submit(job, callback=tell)
    try:
        while not training.done():  # On Windows, a wait without a timeout cannot be interrupted.
            futures.wait([training], timeout=0.1)
    except KeyboardInterrupt:
        for progress in latest:
            progress.save_checkpoint()
        raise
    return training.result()


def _grid(
    seeds: Annotated[Count, "How many seeds, counting up from --seed. Default: 3."] = 3,
    learning_rates: Annotated[tuple, "The rates to try, as A,B,C. Default: the recipe's."] = (),
    weight_decays: Annotated[tuple, "The decays to try, as A,B,C. Default: the recipe's."] = (),
) -> dict[str, Any]:
    return {"seeds": seeds, "learning_rates": learning_rates, "weight_decays": weight_decays}


@with_flags_of(_grid, read_job, jc.Config)
def sweep(*, checkpoint_seconds: _Interval = None, **flags: Any) -> None:
    """Train many seeds, learning rates and weight decays, and rank them on validation images.

    Usage: jaxcnn sweep [--seeds=N] [--learning_rates=A,B] [--weight_decays=A,B] [--FLAGS of train]
    """
    flags = with_saved(flags)
    name, config, data = read_job(**flags, for_sweep=True)
    options = _grid(**pick(flags, _grid)) | {"resume": flags.get("resume", False)}
    options["checkpoint_seconds"] = checkpoint_seconds
    with output_folder("sweep", flags.get("out"), f"{name}-sweep") as folder:
        trials = jc.sweep(config, data, out=folder, **options)
    if not (best := trials[0]).runs:
        raise jc.Error("Every member diverged. Try learning rates ten times smaller.")
    heading = "learning rate", "weight decay", "seeds", "validation mean", "spread"
    print(format_table([heading, *map(_row, trials)], ">>>>>"))
    write_output(folder / "sweep.png", jc.plot_sweep(trials).png())
    pattern = quoted(Path(folder, f"rate{best.learning_rate}-decay{best.weight_decay}-seed")) + "*"
    print(f"Saved in {folder}, with sweep.png. The best as an ensemble: jaxcnn evaluate {pattern}")


def _row(trial: Any) -> tuple[str, ...]:
    diverged = len(trial.members) - len(trial.runs)
    seeds = f"{len(trial.members)}" + (f" ({diverged} diverged)" if diverged else "")
    spread = "" if trial.spread is None else f"±{trial.spread:.2%}"
    return f"{trial.learning_rate:g}", f"{trial.weight_decay:g}", seeds, f"{trial.mean:.2%}", spread
