"""The verbs that show or convert one network."""

import re
from pathlib import Path
from typing import Annotated

import jaxcnn as jc
from jaxcnn.cli.flags import GroupColumn, Handwriting, LabelColumn, Labels, Text
from jaxcnn.cli.job import Backbone, Recipe
from jaxcnn.cli.runs import open_run, run_folder
from jaxcnn.errors import UsageError, printable
from jaxcnn.files import quoted
from jaxcnn.options import whole
from jaxcnn.tables import format_table


def explain(
    run: str,
    image: Text = None,
    *,
    label: Annotated[Text, "The right class. Default: a test image's own, or the answer."] = None,
    output: Annotated[Text, "A folder for the pictures. Default: RUN/explain."] = None,
    stage: Annotated[int | None, whole(1), "Of a deep network, draw this stage's layers."] = None,
    handwriting: Handwriting = None,
) -> None:
    """Draw one image's way through a network, and the gradient's way back.

    Usage: jaxcnn explain RUN [IMAGE] [--label=CLASS] [--stage=N] [--output=DIR]

    With no IMAGE, it takes a test image of the run's data.
    """
    trained = open_run(run, handwriting)
    seen = jc.explain(trained, image, label)
    if image and trained.preprocess.is_blank(seen.image[None])[0]:
        raise jc.Error(f"{image}: It is blank. To explain it even so, add --nohandwriting.")
    folder = output or run_folder(run) / (f"explain-stage{stage}" if stage else "explain")
    count = seen.save(folder, stage)
    answer = printable(trained.classes[seen.probabilities.argmax()])
    print(f"The answer is {answer}, with {seen.probabilities.max():.1%}.")
    print(f"Wrote {count} pictures to {folder}; begin with 000-overview.png.")
    if seen.stages and not stage:
        print(f"They show its {len(seen.stages)} stages. Add --stage=N for every layer of one.")


def draw(
    run: str,
    *,
    port: Annotated[int, whole(0, 65535), "The port to listen on. Default: any free one."] = 0,
    handwriting: Handwriting = None,
) -> None:
    """Serve a page on which to draw and watch every layer answer.

    Usage: jaxcnn draw RUN [--port=N]

    Only this computer can reach it. Ctrl-C stops it.
    """
    jc.draw(open_run(run, handwriting), port, Path(run).resolve().name)


def export(
    run: str, *, output: Annotated[Text, "A new file. Default: RUN/model.onnx."] = None
) -> None:
    """Write a run as an ONNX model with a script that classifies pictures, and check them.

    Usage: jaxcnn export RUN [--output=FILE.onnx]
    """
    trained, path = jc.load(run), output or run_folder(run) / "model.onnx"
    print(f"Wrote {path}. ONNX Runtime agrees with predict to {jc.export_onnx(trained, path):.0e}.")
    if (script := Path(f"{str(path).removesuffix('.onnx')}_predict.py")).exists():
        print(f"To classify pictures without jaxcnn: {quoted('python', script)} FILE...")


def summary(
    run: Text = None,
    *,
    recipe: Recipe = None,
    backbone: Backbone = None,
    model: Annotated[jc.Layer | None, "The network, as for train."] = None,
    data: Annotated[Text, "Fit the recipe and the input to this data."] = None,
    input_shape: Annotated[Text, "Height,width,channels. Default: the data's or recipe's."] = None,
    labels: Labels = None,
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
) -> None:
    """Show each layer's output shape, parameters and multiply-adds.

    Usage: jaxcnn summary RUN | --recipe=NAME | --backbone=NAME | --model=EXPR [--data=NAME|PATH]
    """
    table: dict = {"labels": labels, "label_column": label_column, "group_column": group_column}
    if run is not None:
        if any([recipe, backbone, model, data, input_shape, *table.values()]):
            raise UsageError("Give a run or flags, not both.")
        trained = jc.load(run)
        print(jc.summarize(trained.model, trained.input_shape))
        return
    loaded = None if data is None else jc.load_data_for(recipe, data, backbone=backbone, **table)
    shape = (loaded or jc.RECIPES[recipe or ("photos" if backbone else "fast")].made_for).shape
    if input_shape is not None:
        if not re.fullmatch(r" *\d{1,9}( *, *\d{1,9}){2} *", input_shape):
            raise UsageError(f"--input_shape is like 28,28,1, not {input_shape}.")
        shape = tuple(map(int, input_shape.split(",")))
    recipe = recipe or (None if model or backbone or not loaded else jc.choose_recipe(loaded))
    print(jc.summarize(model or jc.recipe(recipe, loaded, backbone=backbone).model, shape))


def recipes(name: Text = None) -> None:
    """List the recipes, or print one as a flagfile.

    Usage: jaxcnn recipes [NAME]
    """
    if name is None:
        print(format_table([(name, own.description) for name, own in jc.RECIPES.items()], "<<"))
    else:
        print(f"--recipe={name}", *jc.recipe(name).flags, sep="\n")
