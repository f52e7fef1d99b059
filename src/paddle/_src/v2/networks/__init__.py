"""Common arrangements of layers. Their layers are named after the network's `name`."""

from paddle._src.v2.networks.gru import *
from paddle._src.v2.networks.images import *
from paddle._src.v2.networks.lstm import *
from paddle._src.v2.networks.text import *
