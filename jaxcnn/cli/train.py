"""Train a network, print its test accuracy and save it.

Usage: jaxcnn train [--recipe=NAME] [--data=NAME|PATH] [--out=DIR] [--flagfile=FILE] [--FLAGS]

The recipe gives every setting that no flag does.
"""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import jax
import numpy as np
from absl import flags

import jaxcnn as jc
from jaxcnn.cli import hosts, job, tables
from jaxcnn.cli.arguments import UsageError
from jaxcnn.cli.display import showing_progress
from jaxcnn.cli.tensorboard import writing_scalars
from jaxcnn.data.load import GLYPHS
from jaxcnn.errors import RunError
from jaxcnn.hints import did_you_mean_path
from jaxcnn.inference.evaluation import Evaluation
from jaxcnn.inference.flag_lines import flag_values
from jaxcnn.inference.unseen import was_trained_on
from jaxcnn.jobs.train import data_to_resume, flags_of, train_kept
from jaxcnn.runs import saving
from jaxcnn.runs.files import naming, read_lines
from jaxcnn.runs.keeper import CHECKPOINT_SECONDS, Keeper

log = logging.getLogger(__name__)


def define(values: flags.FlagValues) -> None:
    job.define(values)
    pause = f"Between checkpoints. Default: {CHECKPOINT_SECONDS:g}, or more on a slow disk."
    flags.DEFINE_boolean("resume", False, "Go on with the run in --out.", values)
    flags.DEFINE_float("checkpoint_seconds", None, pause, 0, flag_values=values)
    flags.DEFINE_boolean("report", True, "Write report.html.", values)
    flags.DEFINE_boolean("tensorboard", False, "Write scalars for TensorBoard.", values)
    hosts.define(values)


def run(values: flags.FlagValues) -> None:
    with hosts.joined(values):
        if values.resume:
            _restore_flags(values)
        work = job.read(values)
        if values.resume:
            work = work._replace(data=data_to_resume(Path(values.out).expanduser(), work.data))
        name, config, data = work
        with job.output_folder(values.out, name) as folder:
            if values.report:
                _refuse_foreign(folder / "report.html")
            trained = _train(values, work, folder)
        if jax.process_index():
            return
        print(f"Trained in {trained.seconds:.1f} s and saved in {folder}")
        if config.validates:
            best = max(trained.history, key=lambda record: record.validation_accuracy or 0)
            print(f"Kept the best epoch, with {best.validation_accuracy:.2%} on validation images")
    probabilities = jc.predict(trained, data.test) if data.test else None
    _print_score(trained, data, probabilities)
    if values.report:
        jc.write_report(trained, data, folder / "report.html", probabilities)
        log.info(f"See how it works and where it errs in {folder / 'report.html'}")


def _refuse_foreign(report: Path) -> None:
    with naming(report):
        if report.exists() and "· jaxcnn</title>".encode() not in report.read_bytes():
            raise RunError("It is not a report of jaxcnn's. Move it, or pass --noreport.")


def _print_score(trained: jc.Run, data: jc.Dataset, probabilities: np.ndarray | None) -> None:
    if probabilities is None:
        log.warning("There is no score, since no image is left to test on.")
        return
    seen = was_trained_on([trained], data.test)
    if data.source == GLYPHS:
        log.info("The test images of this data are its training images.")
        seen[:] = False
    elif seen.all():
        log.warning("There is no score: the first weights were trained on all the test images.")
        return
    elif seen.any():
        log.warning(f"Left out {seen.sum():,} images that the first weights were trained on.")
    score = Evaluation.of(probabilities[~seen].argmax(1), data.test.labels[~seen], data.classes)
    title = "Validation accuracy" if data.validation else "Test accuracy"
    interval = "95% interval: {:.2%} to {:.2%}".format(*score.interval)
    print(f"{title}: {score.accuracy:.2%} of {score.count:,} images ({interval})", flush=True)


def _train(values: flags.FlagValues, work: job.Job, folder: Path) -> jc.Run:
    _, config, data = work
    watchers: list[Callable[[jc.Progress], None]] = []

    def tell(progress: jc.Progress) -> None:
        for watch in watchers:
            watch(progress)

    with ExitStack() as stack:
        if values.tensorboard and not jax.process_index():
            watchers.append(stack.enter_context(writing_scalars(folder / "tensorboard")))
        stack.enter_context(_saying_how_to_resume(folder))
        keeper = Keeper(folder, flags_of(config, data), values.resume, values.checkpoint_seconds)
        stack.enter_context(keeper)
        if keeper.is_finished:
            log.info("This run is finished already.")
        elif not jax.process_index():
            job.announce(values, work)
            watchers.append(stack.enter_context(showing_progress()))
        # This thread only waits, so that it hears Ctrl-C even while XLA compiles.
        pool = ThreadPoolExecutor(1)
        stack.callback(pool.shutdown, wait=False)
        return pool.submit(train_kept, keeper, config, data, tell).result()


def _restore_flags(values: flags.FlagValues) -> None:
    """Take from the run what the command does not say. A recipe says all but the data."""
    if not values.out:
        raise UsageError("Say which run to resume, with --out.")
    folder = Path(values.out).expanduser()
    saved = flag_values(read_lines(folder / saving.FLAGS))
    if not saved and not (values.recipe or values.data or values.model):
        problem = f"There is no {saving.FLAGS} here, so nothing to resume."
        raise RunError(f"{values.out}: {problem}{did_you_mean_path(folder)}")
    about_data = {"data", "validation", "image_size", "handwriting", *tables.HELP}
    for name, text in saved.items():
        is_open = name in values and not values[name].present
        if is_open and (name in about_data or not values.recipe):
            try:
                values[name].parse(text)
            except flags.Error as error:
                raise RunError(f"{values.out}: {saving.FLAGS} is damaged ({error}).") from None


@contextmanager
def _saying_how_to_resume(folder: Path) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt as interruption:
        interruption.add_note(saving.how_to_resume(folder))
        raise
