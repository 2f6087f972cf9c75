from .comparison import compare as compare
from .config import Ppo as Ppo
from .config import TrainConfig as TrainConfig
from .evaluation import evaluate as evaluate
from .grid import launch as launch
from .onnx_export import export as export
from .trainer import train as train
