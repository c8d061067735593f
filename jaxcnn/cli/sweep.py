"""Train many seeds, learning rates and weight decays, and rank them on validation images.

Usage: jaxcnn sweep [--seeds=N] [--learning_rates=A,B] [--weight_decays=A,B] [--FLAGS of train]
"""

import logging
import shlex

from absl import flags

import jaxcnn as jc
from jaxcnn.cli import job
from jaxcnn.cli.arguments import UsageError
from jaxcnn.errors import DivergenceError, RunError
from jaxcnn.jobs.sweep import Member, Trial
from jaxcnn.runs.files import naming, write_output
from jaxcnn.tables import format_table

log = logging.getLogger(__name__)


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_integer("seeds", 3, "How many, counting up from --seed.", 1, flag_values=values)
    flags.DEFINE_list("learning_rates", [], "Default: the recipe's.", values)
    flags.DEFINE_list("weight_decays", [], "Default: the recipe's.", values)
    job.define(values)


def run(values: flags.FlagValues) -> None:
    rates, decays = _numbers(values, "learning_rates"), _numbers(values, "weight_decays")
    seeds = values.seeds
    _, config, data = work = job.read(values, for_sweep=True)
    with job.output_folder(values.out, f"{work.name}-sweep") as folder:
        with naming(folder):
            if folder.exists() and any(folder.iterdir()):
                raise RunError("It is not empty. Choose another folder.")
        count = seeds * max(len(rates), 1) * max(len(decays), 1)
        job.announce(values, work, members=count)

        def keep(member: Member) -> None:
            name = f"{_prefix(member.config)}{member.config.seed}"
            if member.run is not None:
                jc.save(member.run, folder / name)
            log.info(f"{name}: {f'{member.accuracy:.2%}' if member.run else 'diverged'}")

        trials = jc.sweep(
            config, data, seeds=seeds, learning_rates=rates, weight_decays=decays, callback=keep
        )
    if not (best := trials[0]).runs:
        raise DivergenceError("Every member diverged. Try learning rates ten times smaller.")
    heading = "learning rate", "weight decay", "seeds", "validation mean", "spread"
    print(format_table([heading, *map(_row, trials)], ">>>>>"))
    write_output(folder / "sweep.png", jc.plot_sweep(trials).png())
    pattern = shlex.quote(str(folder / _prefix(best))) + "*"
    print(f"Saved in {folder}, with sweep.png. The best as an ensemble: jaxcnn evaluate {pattern}")


def _numbers(values: flags.FlagValues, name: str) -> list[float]:
    texts = getattr(values, name)
    try:
        return [*map(float, texts)]
    except ValueError:
        raise UsageError(f"--{name} is like 0.01,0.1, not {','.join(texts)}.") from None


def _prefix(knobs: jc.Config | Trial) -> str:
    return f"rate{knobs.learning_rate}-decay{knobs.weight_decay}-seed"


def _row(trial: Trial) -> tuple[str, ...]:
    diverged = len(trial.members) - len(trial.runs)
    seeds = f"{len(trial.members)}" + (f" ({diverged} diverged)" if diverged else "")
    spread = "" if trial.spread is None else f"±{trial.spread:.2%}"
    return f"{trial.learning_rate:g}", f"{trial.weight_decay:g}", seeds, f"{trial.mean:.2%}", spread
