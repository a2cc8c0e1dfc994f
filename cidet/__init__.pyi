from .api import evaluate as evaluate
from .api import load as load
from .api import train as train
from .errors import InputError as InputError
from .jobs.results import Run as Run
from .training.frozen import load_preprocessor as load_preprocessor
from .training.pipeline import Pipeline as Pipeline
from .transforms.chain import Chain as Chain

__version__: str
