"""The passes, in order."""

from collections.abc import Callable

from refluid.compiler.fusions.attention import fuse_attention
from refluid.compiler.fusions.folding import fold_batch_norms
from refluid.compiler.fusions.images import fuse_batch_norms, fuse_convolutions
from refluid.compiler.fusions.linear import fuse_linear, stack_linear_layers
from refluid.compiler.fusions.losses import fuse_softmax_loss
from refluid.compiler.fusions.pooling import fuse_max_pooling
from refluid.compiler.fusions.recurrences import fuse_recurrences
from refluid.compiler.graph import Graph
from refluid.compiler.passes.constants import hoist_constants
from refluid.compiler.passes.counters import keep_counters_on_host
from refluid.compiler.passes.layout import put_channels_last
from refluid.compiler.passes.loop_weights import share_loop_weights
from refluid.compiler.passes.loops import hoist_from_loops
from refluid.compiler.passes.packing import pack_weights
from refluid.compiler.passes.pipelines import make_pipelines
from refluid.compiler.passes.tables import share_tables
from refluid.compiler.passes.updates import merge_updates

Pass = Callable[[Graph], None]

# The passes that only make a plan faster, in the order that they run. Any can be switched off.
REWRITES: list[Pass] = [
    fold_batch_norms,
    fuse_convolutions,
    fuse_batch_norms,
    put_channels_last,
    fuse_linear,
    fuse_recurrences,
    fuse_max_pooling,
    hoist_from_loops,
    fuse_attention,
    fuse_softmax_loss,
    merge_updates,
    pack_weights,
    share_loop_weights,
    share_tables,
    stack_linear_layers,
    keep_counters_on_host,
    make_pipelines,
]
PASS_NAMES = frozenset(each.__name__ for each in [*REWRITES, hoist_constants])
