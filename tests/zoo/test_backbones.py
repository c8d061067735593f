import json
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

import jaxcnn as jc
from jaxcnn.zoo.networks import resnet
from tests.helpers import assert_close, needs_hub, random_data, write_photos

REFERENCE = Path(__file__).parent.parent / "reference" / "timm"
PHOTOS = sorted(REFERENCE.glob("*.jpg"))


@needs_hub
@pytest.mark.parametrize("name", jc.BACKBONES)
def test_logits_of_real_photos_are_timms(name):
    run = jc.pretrained(name)
    with np.load(REFERENCE / "logits.npz") as file:
        expected = file[name]
    images = run.preprocess.scale(jc.read_images(run, *PHOTOS).images)
    logits, _ = jc.apply(run.model, run.params, run.state, images, tuned=False)
    assert np.abs(logits - expected).max() < 1e-3
    probabilities = jc.predict(run, PHOTOS)  # with the CPU kernels, and batch norm folded in
    assert np.abs(np.log(probabilities) - jax.nn.log_softmax(expected)).max() < 1e-3
    assert (run.classes[1], len({*run.classes})) == ("goldfish", 1000)


@needs_hub
def test_a_pretrained_run_keeps_its_way_with_pictures(tmp_path):
    jc.save(run := jc.pretrained("mobilenetv3_large_100"), tmp_path / "run")
    assert jc.load(tmp_path / "run").preprocess == run.preprocess and run.preprocess.crop == 0.875
    for size in (1, 1), (3, 60_000), (2000, 1500):
        Image.new("L", size, 90).save(tmp_path / "a.png")
        assert (jc.read_images(run, tmp_path / "a.png").images == 90).all()


@needs_hub
def test_a_new_head_on_grey_images_is_an_ordinary_run(tmp_path):
    data = random_data(count=6, shape=(16, 16, 1), classes=2)
    jc.train(jc.recipe("resnet18", data), data, out=tmp_path)
    run, origin = jc.load(tmp_path), jc.pretrained(channels=1)
    assert jc.evaluate(run, data.test).accuracy == 1
    for name, own in ("conv20", "params"), ("batchnorm20", "state"):
        assert_close(getattr(run, own)[name], getattr(origin, own)[name], 0)


@needs_hub
def test_the_command_trains_on_a_backbone_from_a_folder(command):
    name = "mobilenetv3_large_100"
    Path("weights").mkdir(), shutil.copy(jc.BACKBONES[name].download(), "weights")
    write_photos(Path("photos"), {"a": 5, "b": 5}, size=128)
    flags = "--data=photos", "--init_from=weights", "--noreport"
    assert (
        "not hold timm's weights for resnet50" in command("train", *flags, "--backbone=resnet50")[2]
    )
    assert command("train", *flags, f"--backbone={name}")[0] == 0
    run = jc.load(f"runs/{name}-1")
    assert run.settings["freeze"] == "body" and run.classes == ("a", "b")
    assert_close(run.params["dense16"], jc.pretrained(name).params["dense16"], 0)
    answer = command("predict", f"runs/{name}-1", "photos/a/0.png", "--json")[1]
    assert json.loads(answer)["label"] in run.classes


@needs_hub
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x | {"layer1.2.conv1.weight": np.ones(3)}, "also has layer1.2.conv1.weight"),
        (lambda x: {k: x[k] for k in x if k != "bn1.running_var"}, "has no bn1.running_var"),
        (lambda x: x | {"fc.weight": x["fc.weight"][:10]}, r"fc.weight has shape \(10, 512\)"),
    ],
    ids=["as resnet34 has", "missing", "other classes"],
)
def test_loading_is_strict(change, message, tmp_path):
    arrays = load_file(jc.BACKBONES["resnet18"].download())
    save_file(change(arrays), tmp_path / "model.safetensors")
    with pytest.raises(jc.Error, match=f"not the weights of timm/resnet18.*{message}"):
        jc.pretrained(tmp_path)


def test_what_is_no_backbone(tmp_path):
    with pytest.raises(jc.Error, match="Did you mean convnext_tiny"):
        jc.pretrained("convnext")
    (tmp_path / "model.safetensors").write_text("cut short")
    with pytest.raises(jc.Error, match="whole model"):
        jc.pretrained(tmp_path)


def test_the_networks_have_timms_numbers_of_parameters():
    resnet34 = partial(resnet, depths=(3, 4, 6, 3), bottleneck=False)
    backbones = [*jc.BACKBONES.values(), replace(jc.BACKBONES["resnet18"], body=resnet34)]
    counts = [jc.summarize(x.build((224, 224, 3)), (224, 224, 3)).parameters for x in backbones]
    assert counts == [11_689_512, 25_557_032, 5_483_032, 5_288_548, 28_589_128, 21_797_672]
