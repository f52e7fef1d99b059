"""Makes `import paddle` find refluid's package even where PaddlePaddle is installed too."""

import importlib
import os
import sys
from pathlib import Path


def paddle_home() -> Path:
    """The folder that holds our `paddle`: its own in a wheel, `src` in a checkout."""
    beside = Path(__file__).resolve().parent.parent
    installed = beside / "refluid_paddle"
    return installed if installed.is_dir() else beside


def activate() -> None:
    """Put refluid's `paddle` first, for this process and for those that it starts."""
    home = paddle_home()
    imported = getattr(sys.modules.get("paddle"), "__file__", None)
    if imported and not Path(imported).resolve().is_relative_to(home / "paddle"):
        raise RuntimeError(
            f"another paddle is already imported, from {Path(imported).parent}: "
            "call refluid.activate() before the first `import paddle`"
        )
    first = str(home)
    sys.path[:] = [first, *(entry for entry in sys.path if entry != first)]
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    others = (entry for entry in inherited if entry and entry != first)
    os.environ["PYTHONPATH"] = os.pathsep.join([first, *others])
    importlib.invalidate_caches()
