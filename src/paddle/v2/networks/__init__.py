"""Common arrangements of layers. Their layers are named after the network's `name`."""

from paddle.v2.networks.gru import *
from paddle.v2.networks.images import *
from paddle.v2.networks.lstm import *
from paddle.v2.networks.text import *
