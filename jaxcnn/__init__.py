"""Train convolutional image classifiers in seconds, in functional JAX."""

from jaxcnn.data.dataset import Dataset, Split
from jaxcnn.data.load import load_data
from jaxcnn.errors import Error
from jaxcnn.layers import *
from jaxcnn.model.core import apply, init
from jaxcnn.model.notation import parse_model
from jaxcnn.model.shapes import summarize
from jaxcnn.training.augment import Augment
from jaxcnn.training.batches import count_steps
from jaxcnn.training.fit import fit
from jaxcnn.training.inference import evaluate, predict
from jaxcnn.training.run import Run
