"""fastai's usual fine-tuning on a table of file, label and split. Prints the test accuracy in %."""

import sys

import pandas as pd
import torch
from fastai.vision.all import (
    CategoryBlock,
    ColReader,
    DataBlock,
    ImageBlock,
    Resize,
    aug_transforms,
    set_seed,
    vision_learner,
)
from measuring import keep_freed_memory

USUAL_EPOCHS, EPOCHS_OF_FEW, FEW = 4, 14, 100


def main(table: str) -> None:
    keep_freed_memory()
    set_seed(0)
    rows = pd.read_csv(table)
    train, test = (rows[rows["split"] == name] for name in ("train", "test"))
    # With no validation images, no time goes on them between epochs.
    block = DataBlock(
        (ImageBlock, CategoryBlock), get_x=ColReader("file"), get_y=ColReader("label"),
        splitter=lambda own: ([*range(len(own))], []), item_tfms=Resize(224, "squish"),
        batch_tfms=aug_transforms(),
    )  # fmt: skip
    # Few photos get small batches and more epochs, so that there are about 70 steps or more.
    epochs = EPOCHS_OF_FEW if len(train) < FEW else USUAL_EPOCHS
    batch_size = min(max(len(train) // 18, 6), 16)
    loaders = block.dataloaders(train, bs=batch_size, num_workers=0)
    learner = vision_learner(loaders, "convnext_tiny.in12k_ft_in1k")
    learner.model.to(memory_format=torch.channels_last)
    with learner.no_bar(), learner.no_logging():
        learner.fine_tune(epochs)
        answers, labels = learner.get_preds(dl=loaders.test_dl(test, with_labels=True))
    print(100 * (answers.argmax(1) == labels).float().mean().item())


if __name__ == "__main__":
    main(sys.argv[1])
