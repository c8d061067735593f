"""Calibration, unfamiliar pictures and the audit, on real data, in Markdown tables.

python experiments/trust.py --photos=FOLDER,FOLDER [--parts=photos,general,digits,audit]
    [--mnist=DATA] [--fashion=DATA] [--pen_scans=FOLDER] [--cleanlab]
"""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import strangers
from absl import app, flags
from measuring import print_row, print_table_head

import jaxcnn as jc
from jaxcnn.run.evaluation import Evaluation
from jaxcnn.run.metrics import calibration_error
from jaxcnn.training.ridge import assign_folds

PARTS = flags.DEFINE_list("parts", "photos,general,digits,audit", "What to measure.")
PHOTOS = flags.DEFINE_list("photos", [], "Sets of photos in class folders.")
MNIST = flags.DEFINE_string("mnist", "mnist", "The digits.")
FASHION = flags.DEFINE_string("fashion", "fashion-mnist", "Images that are no digits.")
PEN_SCANS = flags.DEFINE_string("pen_scans", None, "Scans of real digits.")
CLEANLAB = flags.DEFINE_boolean("cleanlab", False, "Compare the audit with cleanlab.")
_STRANGERS = 100  # of each kind


def flagged(run: jc.Run, images: object) -> str:
    return f"{jc.classify(run, images).unfamiliar.mean():.1%}"


def some_of(folder: str) -> list[Path]:
    files = sorted(Path(folder).glob("*/*"))
    return [files[row] for row in np.linspace(0, len(files) - 1, _STRANGERS, dtype=int)]


def on_photos(recipe: str, scratch: Path) -> None:
    others = {"noise": [strangers.write("noise", scratch, _STRANGERS)]}
    others |= {Path(own).name: some_of(own) for own in PHOTOS.value}
    print_table_head(
        recipe, "accuracy", "balanced", "calibration error", "own test photos", *others
    )
    for folder in PHOTOS.value:
        data, name = jc.load_data_for(recipe, folder), Path(folder).name
        score = jc.evaluate(run := jc.train(jc.recipe(recipe, data), data), data.test)
        shares = ["" if other == name else flagged(run, files) for other, files in others.items()]
        scores = f"{score.accuracy:.1%} of {score.count}", f"{score.balanced_accuracy:.1%}"
        print_row(name, *scores, _with_noise_floor(score), flagged(run, data.test), *shares)


def _with_noise_floor(score: Evaluation) -> str:
    """The error, and what a perfectly calibrated run would show on so few images."""
    confidences, random = score.probabilities.max(1), np.random.default_rng(0)
    draws = (random.random(len(confidences)) < confidences for _ in range(100))
    floor = np.mean([calibration_error(confidences, is_right) for is_right in draws])
    return f"{score.calibration_error:.3f} (noise {floor:.3f})"


def on_digits(scratch: Path) -> None:
    others: dict[str, object] = {
        x: strangers.write(x, scratch, _STRANGERS) for x in strangers.KINDS
    }
    others["Fashion-MNIST"] = jc.load_data(FASHION.value).test.images
    others |= {Path(own).name: some_of(own) for own in PHOTOS.value}
    if PEN_SCANS.value:  # Those of the writers with odd numbers were in view during tuning.
        scans = sorted(Path(PEN_SCANS.value).glob("*/*"))
        others["pen scans, even writers"] = [x for x in scans if int(x.name[:4]) % 2 == 0]
    print_table_head("fast", "accuracy", "calibration error", "own test digits", *others)
    for source in "mnist-mini", MNIST.value:
        data = jc.load_data(source)
        score = jc.evaluate(run := jc.train(jc.recipe("fast", data), data), data.test)
        shares = (flagged(run, images) for images in (data.test, *others.values()))
        print_row(Path(source).name, f"{score.accuracy:.2%}", _with_noise_floor(score), *shares)


def audits() -> None:
    peer = ["cleanlab: in the top tenth", "listed when clean"] * CLEANLAB.value
    print_table_head(
        "set", "images", "planted labels listed", "in the top tenth", "listed when clean", *peer
    )
    for source in *PHOTOS.value, "mnist-mini":
        data = jc.load_data_for(None, source)
        clean, random = jc.Split.joined([data.train, data.test]), np.random.default_rng(0)
        planted = random.choice(count := len(clean), count // 20, replace=False)
        labels, classes = clean.labels.copy(), len(clean.classes)
        labels[planted] = (labels[planted] + random.integers(1, classes, len(planted))) % classes
        noisy = replace(clean, labels=labels)
        found, usual = (
            [x.position for x in jc.audit(jc.Dataset(own, own[:0])) if x.problem == "label"]
            for own in (noisy, clean)
        )
        shares = [float(np.isin(planted, own).mean()) for own in (found, found[: count // 10])]
        shares.append(len(usual) / count)
        if CLEANLAB.value and source in PHOTOS.value:
            ranking, listed = with_cleanlab(data, clean, labels)
            shares += [float(np.isin(planted, ranking[: count // 10]).mean()), listed]
        print_row(Path(source).name, f"{count:,}", *(f"{share:.1%}" for share in shares))


def with_cleanlab(data: jc.Dataset, clean: jc.Split, noisy: np.ndarray) -> tuple[np.ndarray, float]:
    """Its ranking of the noisy labels, and the share of clean ones that it lists.

    It gets the same features and folds, and the logistic regression that its tutorials use.
    """
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import PredefinedSplit, cross_val_predict

    features = jc.train(jc.recipe("photos", data), data).features(clean.images, cached=True)
    groups = jc.Dataset(clean, clean[:0]).train_groups

    def held_out(labels: np.ndarray) -> np.ndarray:
        model, folds = LogisticRegression(C=0.01), PredefinedSplit(assign_folds(labels, groups))
        return np.asarray(
            cross_val_predict(model, features, labels, cv=folds, method="predict_proba")
        )

    listed = find_label_issues(clean.labels, held_out(clean.labels), n_jobs=1).mean()
    return get_label_quality_scores(noisy, held_out(noisy)).argsort(), float(listed)


def main(_: list[str]) -> None:
    with TemporaryDirectory() as scratch:
        for part in PARTS.value:
            if part == "audit":
                audits()
            elif part == "digits":
                on_digits(Path(scratch))
            else:
                on_photos(part, Path(scratch))
            print()


if __name__ == "__main__":
    app.run(main)
