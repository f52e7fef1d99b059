"""The layer and trainer API that came before Fluid. Its networks run as Fluid programs."""

import importlib
import logging
import sys
from types import ModuleType

from paddle import _src, dataset, reader
from paddle._src.reader.batch import batch
from paddle._src.v2.inference import infer
from paddle._src.v2.settings import init
from paddle.dataset import image
from paddle.v2 import (
    activation,
    attr,
    config_base,
    data_feeder,
    data_type,
    evaluator,
    event,
    inference,
    layer,
    minibatch,
    networks,
    op,
    optimizer,
    parameters,
    plot,
    pooling,
    topology,
    trainer,
)


def _share(alias: str, module: ModuleType) -> None:
    """Let `import paddle.v2.alias` find a module of Fluid's, and the modules inside it."""
    for name, loaded in list(sys.modules.items()):
        if f"{name}.".startswith(f"{module.__name__}."):
            sys.modules[f"{__name__}.{alias}{name.removeprefix(module.__name__)}"] = loaded


_share("dataset", dataset)
_share("image", image)
_share("reader", reader)

# Programs report their progress to this logger, and count on the import to have set it up.
logging.basicConfig(format="[%(levelname)s %(asctime)s %(filename)s:%(lineno)s] %(message)s")
logging.getLogger("paddle").setLevel(logging.INFO)

__getattr__ = _src.module_getattr(__name__)
