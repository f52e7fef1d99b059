"""Training in several processes: `collective` among workers, or with a `parameter_server`."""

from paddle import _src
from paddle._src.distributed.environment import adopt_torchrun

# Scripts read PADDLE_TRAINER_ID and the like as soon as they have imported this.
adopt_torchrun()

__getattr__ = _src.module_getattr(__name__)
