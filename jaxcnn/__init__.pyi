from .api.audit import audit as audit
from .api.recipes import (
    choose_recipe as choose_recipe,
    load_data_for as load_data_for,
    recipe as recipe,
)
from .api.sweep import sweep as sweep
from .api.train import fit as fit, train as train
from .api.transfer import pretrained as pretrained
from .config import Augment as Augment, Config as Config
from .data.dataset import Dataset as Dataset
from .data.load import load_data as load_data
from .data.split import Split as Split
from .errors import Error as Error
from .export import export_onnx as export_onnx
from .insight.audit_page import write_audit as write_audit
from .insight.figures import plot_sweep as plot_sweep
from .insight.gradient_check import check_gradients as check_gradients
from .insight.pad import draw as draw
from .insight.report import write_report as write_report
from .insight.tracing import explain as explain
from .layers import (
    BatchNorm as BatchNorm,
    Conv as Conv,
    Crop as Crop,
    Dense as Dense,
    Dropout as Dropout,
    DropPath as DropPath,
    Gate as Gate,
    Gelu as Gelu,
    GlobalMaxPool as GlobalMaxPool,
    GlobalMeanPool as GlobalMeanPool,
    HardSigmoid as HardSigmoid,
    HardSwish as HardSwish,
    Layer as Layer,
    LayerNorm as LayerNorm,
    LayerScale as LayerScale,
    MaxPool as MaxPool,
    MeanPool as MeanPool,
    Parallel as Parallel,
    PoolStages as PoolStages,
    Relu as Relu,
    Residual as Residual,
    Resize as Resize,
    Sequential as Sequential,
    Sigmoid as Sigmoid,
    Silu as Silu,
    Standardize as Standardize,
    Subsample as Subsample,
    SumPool as SumPool,
    Tanh as Tanh,
    Whiten as Whiten,
)
from .model.core import apply as apply, init as init
from .model.notation import parse_model as parse_model
from .model.summary import summarize as summarize
from .recipes import RECIPES as RECIPES
from .run.evaluation import evaluate as evaluate
from .run.prediction import (
    classify as classify,
    embed as embed,
    predict as predict,
    read_images as read_images,
)
from .run.run import Run as Run
from .run.saving import load as load, load_settings as load_settings, save as save
from .training.batches import count_steps as count_steps
from .training.loop import Progress as Progress
from .zoo import BACKBONES as BACKBONES
