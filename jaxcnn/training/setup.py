"""What follows from a config and its data before the first step. A sweep's members share it."""

from dataclasses import replace
from math import ceil, prod
from typing import NamedTuple

import jax
import numpy as np

from jaxcnn.config import Augment, Config
from jaxcnn.data.dataset import Dataset
from jaxcnn.data.images import UNIT
from jaxcnn.data.record import TrainingRecord
from jaxcnn.errors import Error, ModelError
from jaxcnn.model.backbone import split_frozen, split_head, with_frozen
from jaxcnn.model.core import Tree, init_missing, uses_kernels
from jaxcnn.model.graph import Subgraph
from jaxcnn.model.summary import summarize
from jaxcnn.run.features import cached_forward
from jaxcnn.run.forward import NO_TTA, Forward, Outputs, Probabilities
from jaxcnn.run.run import Run
from jaxcnn.run.sharding import all_devices
from jaxcnn.training.augment import tta_views
from jaxcnn.training.batches import count_steps, sample
from jaxcnn.training.head import with_solved_head
from jaxcnn.training.losses import check_loss, resolved_weights
from jaxcnn.training.optimizers import optimizer_for
from jaxcnn.training.sharding import for_training
from jaxcnn.training.statistics import adapted, recalibrated
from jaxcnn.training.step import Program, TrainState

MOST_PARAMETERS, MOST_STEPS, MOST_FEATURES = 500_000_000, 2_000_000_000, 250_000_000


class Pretrained(NamedTuple):
    """Initial weights for some or all layers, and the record of the run that they come from."""

    params: Tree
    state: Tree
    record: TrainingRecord | None = None


def initial_run(config: Config, data: Dataset, given: Pretrained, seed: int) -> Run:
    """The `given` weights, random ones for the other layers, and a solved head if it is wanted."""
    (params, state, earlier), count = given, max(64, 1_000_000 // prod(data.shape))
    scale, key = data.preprocess.scale, jax.random.key(np.uint32(seed))
    state = adapted(config.model, state, lambda: scale(sample(data.train.images, count)))
    params, state = init_missing(config.model, key, data.shape, params, state)
    loss = config.loss if isinstance(config.loss, str) else "custom"
    tta = tta_views(config) if config.tta else NO_TTA
    record = data.record.after(earlier) if earlier else data.record
    run = replace(
        Run.for_data(config.model, params, state, data), loss=loss, tta=tta, record=record
    )
    return with_solved_head(run, config, data) if config.solve_head else run


class Setup:
    """The step trains the `head`. A frozen `backbone` before it is run only once on each image."""

    def __init__(self, config: Config, data: Dataset, given: Pretrained, tuned: bool | None):
        self.config, self.data, self.given = config, data, given
        self.steps = count_steps(len(data.train), config.batch_size, config.epochs)
        self.batch_size = min(config.batch_size, len(data.train))
        if self.steps > MOST_STEPS:
            raise Error(f"Training takes at most {MOST_STEPS:,} steps. Give fewer epochs.")

        model = with_frozen(config.model, config.freeze)
        self.backbone, self.head = None, summarize(model, data.shape)
        self._solved: Run | None = None
        self._features: dict[str, tuple[int | None, np.ndarray]] = {}
        backbone, head = split_frozen(model, data.shape)
        if any(node.frozen for node in backbone.nodes) and Augment.of(vars(config)) == Augment():
            shape = summarize(backbone, data.shape)[-1].output_shape
            if len(data.train) * prod(shape) <= MOST_FEATURES:
                self.backbone, self.head, model = backbone, summarize(head, shape), head
        self.parameters = sum(row.parameters for row in self.head if not row.node.frozen)
        if not 0 < self.parameters <= MOST_PARAMETERS:
            raise ModelError(
                f"The model has {self.parameters:,} parameters that are not frozen, but training "
                f"takes 1 to {MOST_PARAMETERS:,}. `jaxcnn summary` shows each layer's."
            )

        if callable(config.loss):
            check_loss(config.loss, len(data.classes))
        # Reset what the step does not read, so that other values need no compiling.
        config = replace(config, seed=0, epochs=1, shuffle=True, init_from=None, tta=False)
        config = replace(config, patience=0, keep_best=False, batch_size=self.batch_size)
        config = replace(config, calibrate=False, solve_head=False, ridge=None)
        optimizer = optimizer_for(config, self.steps)
        config = replace(config, optimizer="sgd", learning_rate=1, weight_decay=0, model=model)
        config = replace(config, class_weights=resolved_weights(config.class_weights, data.train))
        device, *others = all_devices()
        tuned = (
            device.platform == "cpu"
            and not others
            and uses_kernels(tuned is not False, config.dtype)
        )
        sharding = for_training(self.head, self.batch_size, tuned)
        value_range = UNIT if self.backbone else data.preprocess.kept_range
        self.program = Program(config, optimizer, len(data.classes), value_range, tuned, sharding)

    def initial_run(self, seed: int) -> Run:
        """The run before its first step. A solved head serves all seeds, if they draw nothing."""
        if not self.config.solve_head or self._draws(Subgraph(split_head(self.config.model)[0])):
            return initial_run(self.config, self.data, self.given, seed)
        self._solved = self._solved or initial_run(self.config, self.data, self.given, seed)
        return self._solved

    def inputs(self, split: str, initial: Run, seed: int) -> np.ndarray:
        """What the head takes: the images of "train" or "val", or their features."""
        images = getattr(self.data, split).images
        if self.backbone is None:
            return images
        key = seed if self._draws(self.backbone) else None
        if split not in self._features or self._features[split][0] != key:
            outputs = Outputs(initial.preprocess.kept_range, dtype=self.config.dtype)
            rows = cached_forward(self.backbone, initial.params, initial.state, images, outputs)
            self._features[split] = key, rows.reshape(-1, *self.head[0].input_shape)
        return self._features[split][1]

    def validation_accuracy(self, run: Run, seed: int) -> float:
        assert self.data.val is not None
        head, shape = self.program.config.model, self.head[0].input_shape
        outputs = Probabilities(self.program.value_range, run.loss, run.tta)
        forward = Forward(head, run.params, run.state, shape, outputs)
        answers = forward(self.inputs("val", run, seed)).argmax(1)
        return float(np.mean(answers == self.data.val.labels))

    def final_weights(self, state: TrainState, inputs: np.ndarray) -> tuple[Tree, Tree]:
        """The weights to predict with, and batch norm's statistics measured again for them."""
        params, model_state = jax.device_get((state.params | (state.ema or {}), state.model_state))
        head, size = self.program.config.model, min(self.batch_size, 512)
        # About 512 images, or fewer where that would cost much beside the run itself.
        count = min(len(inputs) // size, ceil(512 / size), max(self.steps, 64) // 16)

        def batches() -> np.ndarray:
            return sample(inputs, count * size).reshape(count, size, *inputs.shape[1:])

        options = self.program.value_range, self.program.tuned
        return params, recalibrated(head, params, model_state, batches, *options)

    def _draws(self, part: Subgraph) -> bool:
        """Whether these first layers have weights that are not given, and so depend on the seed."""
        rows, given = summarize(part, self.data.shape), self.given.params | self.given.state
        return any((row.params or row.state) and row.node.name not in given for row in rows)
