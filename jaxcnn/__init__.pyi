from .data.dataset import Dataset as Dataset
from .data.inputs import read_images as read_images
from .data.load import load_data as load_data
from .data.split import Split as Split
from .errors import Error as Error
from .export import export_onnx as export_onnx
from .inference.evaluation import evaluate as evaluate
from .inference.prediction import predict as predict
from .inference.run import Run as Run
from .insight.figures import plot_sweep as plot_sweep
from .insight.gradient_check import check_gradients as check_gradients
from .insight.report import write_report as write_report
from .insight.tracing import explain as explain
from .jobs.sweep import sweep as sweep
from .jobs.train import train as train
from .layers import (
    BatchNorm as BatchNorm,
    Conv as Conv,
    Crop as Crop,
    Dense as Dense,
    Dropout as Dropout,
    Gelu as Gelu,
    GlobalMaxPool as GlobalMaxPool,
    GlobalMeanPool as GlobalMeanPool,
    Layer as Layer,
    MaxPool as MaxPool,
    MeanPool as MeanPool,
    Parallel as Parallel,
    Relu as Relu,
    Residual as Residual,
    Resize as Resize,
    Sequential as Sequential,
    Sigmoid as Sigmoid,
    Standardize as Standardize,
    Subsample as Subsample,
    SumPool as SumPool,
    Tanh as Tanh,
    Whiten as Whiten,
)
from .model.core import apply as apply, init as init
from .model.notation import parse_model as parse_model
from .model.shapes import summarize as summarize
from .recipes import recipe as recipe
from .recipes.resnet import pretrained as pretrained
from .runs.saving import load as load, save as save
from .training.augment import Augment as Augment
from .training.batches import count_steps as count_steps
from .training.config import Config as Config
from .training.fit import Progress as Progress, fit as fit
