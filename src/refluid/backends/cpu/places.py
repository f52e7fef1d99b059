"""Commands for the shards of a joined batch, so that its step stays one launch."""

from refluid.backends.cpu.jit.launch import NativeRoutine
from refluid.backends.cpu.jit.recorder import Recorder, Ref
from refluid.backends.cpu.reductions import sum_chains
from refluid.backends.cpu.views import parts_of
from refluid.core.checks import check_size
from refluid.core.values import Ragged
from refluid.ops.state.places import (
    mean_by_place,
    mean_by_place_grad,
    shard_sizes,
    split_by_place,
    with_shard_lods,
)

_MEAN_GRADIENT = NativeRoutine("places.mean_gradient")


def _by_place(numbers: Ref, rows: Ref, sizes: list[int]) -> list[tuple[int, int, int]]:
    """For each place, the addresses of its own number and of its shard, and the shard's size."""
    check_size("the places' numbers", numbers, len(sizes))  # type: ignore[arg-type]
    pairs = zip(parts_of(numbers, 0, [1] * len(sizes)), parts_of(rows, 0, sizes))
    return [(one.address, shard.address, shard.numel()) for one, shard in pairs]


@mean_by_place.command()
def _mean(recorder: Recorder, x: Ragged, places: Ragged, *, count: int, depth: int) -> Ref:
    out = recorder.empty(count)
    shards = _by_place(out, x.rows, shard_sizes(x, places, depth))
    chains = (sum_chains(mean, rows, 1, size, 1, size) for mean, rows, size in shards)
    recorder.launch([b"".join(map(b"".join, chains))])
    return out


@mean_by_place_grad.command()
def _mean_grad(recorder: Recorder, grad: Ref, x: Ragged, places: Ragged, *, depth: int) -> Ref:
    out = recorder.empty(*x.rows.shape)
    shards = _by_place(grad, out, shard_sizes(x, places, depth))
    recorder.launch([b"".join(_MEAN_GRADIENT.call(*each) for each in shards)])
    return out


@split_by_place.command(
    when=lambda x: x.dtype.numpy.itemsize in (4, 8), exempt=["X"], strided=True, view=True
)
def _split(recorder: Recorder, x: Ragged, places: Ragged, *, depth: int) -> list[Ragged]:
    return with_shard_lods(parts_of(x.rows, 0, shard_sizes(x, places, depth)), x, places)
