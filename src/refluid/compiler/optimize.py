"""The passes, in order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch

from refluid.compiler.autodiff.static import expand_vjps
from refluid.compiler.autodiff.tape import record_tape
from refluid.compiler.codegen.errors import refuse_unset_reads
from refluid.compiler.codegen.python import Hook
from refluid.compiler.fusions.attention import fuse_attention
from refluid.compiler.fusions.conv_chains import chain_convolutions
from refluid.compiler.fusions.dot_attention import fuse_dot_product_attention
from refluid.compiler.fusions.embedding_bags import fuse_embedding_bags
from refluid.compiler.fusions.folding import fold_batch_norms
from refluid.compiler.fusions.gelu import fuse_gelu
from refluid.compiler.fusions.images import fuse_batch_norms, fuse_convolutions
from refluid.compiler.fusions.layer_norm import fuse_layer_norms, fuse_residuals
from refluid.compiler.fusions.linear import fuse_linear
from refluid.compiler.fusions.losses import fuse_softmax_loss
from refluid.compiler.fusions.pointwise import fuse_pointwise
from refluid.compiler.fusions.pooling import fuse_max_pooling
from refluid.compiler.fusions.recurrences import fuse_recurrences
from refluid.compiler.graph import Graph
from refluid.compiler.inference import infer_types
from refluid.compiler.lowering.operators import lower
from refluid.compiler.passes.branches import predicate_branches
from refluid.compiler.passes.command_buffers import make_command_buffers
from refluid.compiler.passes.constants import hoist_constants
from refluid.compiler.passes.counters import keep_counters_on_host
from refluid.compiler.passes.dead_code import remove_dead_code
from refluid.compiler.passes.dropout import simplify_dropouts, spell_out_dropouts
from refluid.compiler.passes.error_flags import guard_against_flags
from refluid.compiler.passes.image_gradients import fuse_gradient_sums, use_image_vjps
from refluid.compiler.passes.layout import put_channels_last
from refluid.compiler.passes.loop_weights import share_loop_weights
from refluid.compiler.passes.loops import hoist_from_loops
from refluid.compiler.passes.mutations import expose_state_to_callbacks, guard_updates, sink_updates
from refluid.compiler.passes.packing import pack_weights
from refluid.compiler.passes.precision import check_bfloat16, use_bfloat16
from refluid.compiler.passes.recompute import checkpoint_names, recompute_segments
from refluid.compiler.passes.recurrences import keep_gates, project_tables, project_unique_ids
from refluid.compiler.passes.scans import scan_loops
from refluid.compiler.passes.schedules import hoist_schedules
from refluid.compiler.passes.snapshots import protect_snapshots
from refluid.compiler.passes.sparse import densify_where_needed, sparsify_sgd_gradients
from refluid.compiler.passes.tables import share_tables
from refluid.compiler.passes.unfolding import unfold_sequence_convs
from refluid.compiler.passes.unread_rows import skip_unread_rows
from refluid.compiler.passes.unrolling import unroll_loops
from refluid.compiler.passes.updates import merge_updates
from refluid.compiler.verify import verify
from refluid.errors import near_match
from refluid.ir import ProgramDesc

# The passes that only make a plan faster, in the order that they run. Any can be switched off.
REWRITES: list[Callable[[Graph], None]] = [
    simplify_dropouts,
    fold_batch_norms,
    chain_convolutions,
    fuse_convolutions,
    fuse_batch_norms,
    put_channels_last,
    fuse_max_pooling,
    unfold_sequence_convs,
    fuse_linear,
    fuse_gelu,
    fuse_layer_norms,
    fuse_dot_product_attention,
    skip_unread_rows,
    fuse_residuals,
    fuse_recurrences,
    fuse_embedding_bags,
    hoist_from_loops,
    fuse_attention,
    fuse_softmax_loss,
    use_bfloat16,
    spell_out_dropouts,
    fuse_pointwise,
    scan_loops,
    project_tables,
    keep_gates,
    project_unique_ids,
    use_image_vjps,
    expand_vjps,
    fuse_gradient_sums,
    merge_updates,
    pack_weights,
    share_loop_weights,
    share_tables,
    fuse_pointwise,
    keep_counters_on_host,
]
# So do these, which come after and before the passes that every plan needs.
_LATE = [hoist_schedules, hoist_constants, make_command_buffers]
_EARLY = [predicate_branches, unroll_loops, sparsify_sgd_gradients]
_OPTIONAL = [*_EARLY, *REWRITES, *_LATE]
PASS_NAMES = frozenset(each.__name__ for each in _OPTIONAL)

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Options:
    device: torch.device = CPU
    disabled_passes: frozenset[str] = frozenset()
    # Whether the caller differentiates the fetches, with state and feeds that require grad.
    differentiable: bool = False
    # Whether the weights stay as they are for many runs, which repays costly constants.
    serving: bool = False
    # The variables that the caller's gradients do not pass.
    stopped: frozenset[str] = frozenset()
    hooks: tuple[Hook, ...] = ()
    hooks_may_raise: bool = False
    # Whether runs on a GPU whose shapes repeat are captured and replayed.
    cuda_graphs: bool = True
    # Whether to check the graph after every pass.
    verify: bool = False

    def __post_init__(self) -> None:
        for name in self.disabled_passes - PASS_NAMES:
            raise ValueError(f"there is no pass {name!r}.{near_match(name, PASS_NAMES)}")


def lowered_graph(
    program: ProgramDesc, feeds: Sequence[str], fetches: Sequence[str], options: Options
) -> Graph:
    graph = lower(program, feeds, fetches, in_scope=not options.differentiable)
    remove_dead_code(graph)
    refuse_unset_reads(graph, program)
    return graph


def _unsuited_passes(options: Options, recomputes: bool) -> set[object]:
    # No other device has their kernels, and a CPU reads a condition at no cost.
    native = {chain_convolutions, unroll_loops, scan_loops, make_command_buffers}
    native |= {spell_out_dropouts, hoist_schedules, unfold_sequence_convs}
    native |= {project_tables, keep_gates, sparsify_sgd_gradients}
    unsuited: set[object] = {predicate_branches} if options.device == CPU else {*native}
    if options.differentiable:
        # What is computed once from the state would have no gradient.
        unsuited |= {*native, expand_vjps, pack_weights, share_loop_weights, share_tables, *_LATE}
        unsuited.add(fuse_embedding_bags)  # A trace would fix its number of rows.
    if options.hooks:  # They time or check each operator.
        unsuited |= {unroll_loops, scan_loops, fuse_pointwise, expand_vjps, make_command_buffers}
    if recomputes:
        unsuited |= {scan_loops, expand_vjps}
    if expand_vjps in unsuited:
        unsuited |= {keep_gates, spell_out_dropouts, unfold_sequence_convs}
    if not options.serving:
        unsuited.add(project_tables)
    if options.device != CPU or expand_vjps in unsuited:
        unsuited.add(use_image_vjps)
    return unsuited


def optimize(graph: Graph, options: Options) -> Graph:
    """Run the passes on a lowered graph whose feeds and state have their real types."""
    check_bfloat16(graph, options.device)
    checkpoints = checkpoint_names(graph)
    unsuited = _unsuited_passes(options, recomputes=bool(checkpoints))
    skipped = {
        each for each in _OPTIONAL if each in unsuited or each.__name__ in options.disabled_passes
    }
    passes: list[Callable[[Graph], None]] = [
        infer_types,
        *_EARLY,
        expose_state_to_callbacks,
        sink_updates,
        partial(
            record_tape,
            fetches_differentiable=options.differentiable,
            fetches_stopped=options.stopped,
        ),
        partial(guard_updates, all_may_fail=options.hooks_may_raise),
        *REWRITES,
        densify_where_needed,
        protect_snapshots,
        *_LATE,
    ]
    if options.device != CPU and not options.differentiable:
        passes.append(guard_against_flags)
    if checkpoints and not options.hooks:
        passes.append(partial(recompute_segments, checkpoints=checkpoints, device=options.device))
    for each in passes:
        if each not in skipped:
            before = list(graph.walk())
            each(graph)
            if each in REWRITES and list(graph.walk()) != before:
                remove_dead_code(graph)
            if options.verify:
                verify(graph)
    return graph


def optimized_graph(
    program: ProgramDesc, feeds: Sequence[str], fetches: Sequence[str], options: Options
) -> Graph:
    """The operators that run when the feeds and the state are as declared."""
    disabled = options.disabled_passes | {scan_loops.__name__, make_command_buffers.__name__}
    options = replace(options, disabled_passes=disabled)
    return optimize(lowered_graph(program, feeds, fetches, options), options)
