"""Accuracy on all of MNIST, if $JAXCNN_TEST_MNIST names a folder of its IDX files."""

import os

import pytest

import jaxcnn as jc

FOLDER = os.environ.get("JAXCNN_TEST_MNIST", "")
pytestmark = pytest.mark.skipif(not FOLDER, reason="JAXCNN_TEST_MNIST is not set")


@pytest.fixture(scope="module")
def mnist():
    return jc.load_data(FOLDER)


def test_mnist_mini_is_a_part_of_it(mnist, mini):
    assert (mini.train.images == mnist.train.images[:8000]).all()
    assert (mini.test.images == mnist.test.images[-2000:]).all()


@pytest.mark.parametrize(
    ("name", "changes", "least"),
    [
        # Single seeds, so below the means in docs/speed.md by a few standard deviations.
        ("fast", {}, 0.988),
        ("toolbox", {"learning_rate": 1.0, "batch_size": 50, "epochs": 1}, 0.86),
    ],
)
def test_accuracy(mnist, name, changes, least):
    run = jc.train(jc.recipe(name, mnist, **changes), mnist)
    assert jc.evaluate(run, mnist.test).accuracy >= least
