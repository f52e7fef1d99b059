"""Start the servers and workers of a parameter-server job on this machine."""

import sys

from paddle import _src
from paddle._src.distributed.launch_ps import *

__getattr__ = _src.module_getattr(__name__)

if __name__ == "__main__":
    sys.exit(launch())
