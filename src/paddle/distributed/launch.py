"""Start this machine's workers of a collective job. Run it once on each machine."""

import sys

from paddle import _src
from paddle._src.distributed.launch import *

__getattr__ = _src.module_getattr(__name__)

if __name__ == "__main__":
    sys.exit(launch())
