"""Rewrites a program for several places on one device, to run once on their joined batch.

An operator that treats each sample by itself is called once. Any other, such as an accuracy, is
called for each place on its shard. One backward pass then gives the summed gradients.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from refluid.core.primitive import Primitive, Tag
from refluid.errors import EnforceNotMet, require
from refluid.ir import OpDesc, ProgramDesc, VarDesc, VarSpec
from refluid.ir.caching import cached_property
from refluid.ir.program import InternalOp
from refluid.ir.pruning import reads_and_writes, with_body
from refluid.ops import lookup
from refluid.ops.vision.normalization import uses_running_statistics
from refluid.runtime.distributed.batching import Layout, Other, Samples, output_layout
from refluid.runtime.distributed.partition import partition_program

PLACES = "@PLACES"
_BLOCKS = ("while", "conditional_block", "recurrent")
# These mix the samples of a shard, but their first output has the rows of their first input.
_KEEP_ROWS = ("batch_norm", "inplace_abn", "dropout", "data_norm")


@dataclass(frozen=True)
class JoinedProgram:
    """It is fed `PLACES` last. See `refluid.ops.state.places`."""

    program: ProgramDesc
    # For each fetch: the variable of each place, or else one with the layout of all of theirs.
    fetches: list[tuple[list[str], Layout | None]]
    # The state that each place has its own copy of, which `on_place` names, and what it writes.
    private: frozenset[str]
    writes: frozenset[str]

    @cached_property
    def fetched(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for names, _ in self.fetches for name in names))


def on_place(name: str, place: int) -> str:
    return f"{name}@PLACE{place}"


def for_any_batch(var: VarDesc) -> VarDesc:
    """A declared number of rows is that of one shard."""
    return replace(var, spec=var.spec.with_shape(-1, *var.spec.shape[1:]))


def join_places(
    program: ProgramDesc,
    feeds: tuple[tuple[str, int], ...],
    fetches: tuple[str, ...],
    count: int,
    average: bool,
    private: frozenset[str],
) -> JoinedProgram | None:
    """`feeds` have their numbers of LoD levels. None means that the places must run in turn."""
    try:
        while True:
            joiner = _Joiner(program, count, private)
            joined = joiner.join(dict(feeds), fetches, average)
            if joiner.written <= private:
                return joined
            private |= joiner.written
    except (EnforceNotMet, IndexError, KeyError, TypeError, ValueError):
        return None  # If the program is wrong, that run says why.


class _Joiner:
    def __init__(self, program: ProgramDesc, count: int, private: frozenset[str]) -> None:
        self._parts = program.cached(partition_program)
        self._source, self._count, self._private = self._parts.gradients.program, count, private
        self._vars = dict(self._source.blocks[0].vars)
        self._ops: list[OpDesc] = []
        # The variables that differ among the places. Without a layout one cannot be joined.
        self._layouts: dict[str, Layout | None] = dict.fromkeys(private)
        # Those that have been computed as one tensor, and as a tensor for each place.
        self._whole: set[str] = set()
        self._sharded = set(private)
        self.written: set[str] = set()

    def join(
        self, feeds: Mapping[str, int], fetches: Sequence[str], average: bool
    ) -> JoinedProgram:
        self._vars[PLACES] = VarDesc(PLACES, VarSpec((-1,), lod_level=1))
        for name, depth in feeds.items():
            require(not self._is_state(name), "state is fed")
            self._vars[name] = for_any_batch(self._vars[name])
            self._wrote([name], Samples(depth), whole=True)
        gradients, update, rest = (
            part.program.blocks[0].ops
            for part in (self._parts.gradients, self._parts.update, self._parts.rest)
        )
        for op in gradients:
            if op.type == "backward":
                self._backward(op, average)
            else:
                self._operator(op)
        for op in update:
            self._update(op)
        for op in rest:
            self._operator(op)
        results = list(map(self._fetch, fetches))
        first, *others = self._source.blocks
        program = ProgramDesc([replace(first, vars=self._vars, ops=self._ops), *others])
        return JoinedProgram(program, results, self._private, frozenset(self.written))

    def _is_state(self, name: str) -> bool:
        return name in self._parts.state

    def _wrote(self, names: Sequence[str], layout: Layout | None, whole: bool) -> None:
        self._layouts.update(dict.fromkeys(names, layout))
        (self._sharded if whole else self._whole).difference_update(names)
        (self._whole if whole else self._sharded).update(names)

    def _run_once(self, op: OpDesc) -> None:
        self._ops.append(op)
        partly = op.sub_block is not None or any(s.previous for s in lookup(op.type).inputs)
        for name in reads_and_writes(with_body(self._source, op))[1]:
            kept = self._layouts if partly else self._private
            require(name not in kept, "the places' own values are written once")
            self._layouts.pop(name, None)

    def _shard(self, name: str, place: int) -> str:
        if self._is_state(name) and not place:
            return name
        own = on_place(name, place)
        self._vars.setdefault(own, replace(self._vars[name], name=own))
        return own

    def _shards(self, name: str) -> list[str]:
        """What each place reads for a variable."""
        if name not in self._layouts:
            return [name] * self._count
        shards, layout = [self._shard(name, p) for p in range(self._count)], self._layouts[name]
        if name not in self._sharded:
            if isinstance(layout, Samples):
                self._by_place("split_by_place", [name], shards, layout)
            else:
                require(layout is Other.PLACES, f"{name} cannot be split")
                self._add("split", [name], shards, num=self._count, axis=0)
            self._sharded.add(name)
        return shards

    def _add(self, kind: str, inputs: list[str], outputs: list[str], **attrs: Any) -> None:
        for name in outputs:
            self._vars.setdefault(name, VarDesc(name, self._vars[inputs[0]].spec))
        self._ops.append(OpDesc(kind, {"X": inputs}, {"Out": outputs}, attrs))

    def _by_place(self, kind: str, inputs: list[str], outputs: list[str], layout: Any) -> None:
        attrs = {"count": self._count, "depth": layout.depth}
        self._ops.append(
            InternalOp(kind, {"X": inputs, "Places": [PLACES]}, {"Out": outputs}, attrs)
        )

    def _operator(self, op: OpDesc) -> None:
        if op.type in ("feed", "fetch", "read"):
            return
        inner = with_body(self._source, op)
        tags = {tag for each in inner if each.type not in _BLOCKS for tag in lookup(each.type).tags}
        require(Tag.EFFECT not in tags and op.type != "backward", "it must run on each place")
        reads, writes = reads_and_writes(inner)
        is_random = Tag.RANDOM in tags and not op.attrs.get("is_test")
        if not (is_random or self._layouts.keys() & reads or writes & self._private):
            self._run_once(op)
        elif op.sub_block is not None:
            self._recurrence(op)
        elif not (self._took_mean(op) or self._took_batch_norm(op)):
            self._batched(op, reads)

    def _took_mean(self, op: OpDesc) -> bool:
        if op.type != "mean" or self._is_state(op.output_names[0]):
            return False
        layout = self._layouts.get(x := op.input_names[0])
        if not (x in self._whole and isinstance(layout, Samples)):
            return False
        self._by_place("mean_by_place", [x], op.output_names, layout)
        self._wrote(op.output_names, Other.PLACES, whole=True)
        return True

    def _took_batch_norm(self, op: OpDesc) -> bool:
        if op.type != "batch_norm" or op.inputs.get("MomentumTensor"):
            return False
        attrs = lookup(op.type).decode_attrs(op.attrs)
        (x,), (y,), statistics = op.inputs["X"], op.outputs["Y"], ("Mean", "Variance")
        layout, flags = (
            self._layouts.get(x),
            ("is_test", "use_global_stats", "trainable_statistics"),
        )
        if (
            uses_running_statistics(*map(attrs.__getitem__, flags))
            or not isinstance(layout, Samples)
            or self._layouts.keys() & {*op.inputs["Scale"], *op.inputs["Bias"]}
            or any(op.inputs[slot] != op.outputs[f"{slot}Out"] for slot in statistics)
            or not all(self._is_state(*op.inputs[slot]) for slot in statistics)
            or any(map(self._is_state, (x, y)))
        ):
            return False
        self._join(x)
        own = {slot: self._shards(*op.inputs[slot]) for slot in statistics}
        inputs = op.inputs | own | {"LodSource": [x], "Places": [PLACES]}
        outputs = {"Y": [y]} | {f"{slot}Out": names for slot, names in own.items()}
        attrs = {name: attrs[name] for name in ("momentum", "epsilon", "data_layout")}
        self._ops.append(
            InternalOp("batch_norm_by_place", inputs, outputs, attrs | {"depth": layout.depth})
        )
        self._wrote([y], layout, whole=True)
        self.written.update(name for slot in statistics for name in op.inputs[slot])
        return True

    def _batched(self, op: OpDesc, reads: set[str]) -> None:
        layout, varying = self._layout_of(op, 0), reads & self._layouts.keys()
        # A batch norm that can be joined leaves its statistics as they are.
        outputs = op.outputs["Y"] if op.type == "batch_norm" else op.output_names
        # Joining shards again costs a copy, which only a product with weights repays.
        weighted = any(self._vars[name].spec.rank > 1 for name in reads - varying)
        worth_it = varying <= self._whole or weighted or layout is Other.SORTED
        if layout and worth_it and not any(map(self._is_state, outputs)):
            for name in sorted(varying):
                self._join(name)
            self._ops.append(op)
            self._wrote(outputs, layout, whole=True)
        else:
            self._on_each_place(op, layout)

    def _join(self, name: str) -> None:
        if name not in self._whole:
            layout = self._layouts[name]
            require(isinstance(layout, Samples) and not self._is_state(name), "it cannot be joined")
            self._by_place("join_by_place", self._shards(name), [name], layout)
            self._whole.add(name)

    def _layout_of(self, op: OpDesc, block: int) -> Layout | None:
        definition = lookup(op.type)
        filled = {
            slot.name: names for slot in definition.inputs if (names := op.inputs.get(slot.name))
        }
        varying = [self._layouts[name] for name in op.input_names if name in self._layouts]
        if not (varying and all(varying)) or any(map(self._private.__contains__, op.input_names)):
            return None
        given = {slot: list(map(self._layouts.get, names)) for slot, names in filled.items()}
        specs = self._specs(definition, filled, block)
        return output_layout(definition, specs, definition.decode_attrs(op.attrs), given)

    def _specs(self, op: Primitive, filled: Mapping[str, list[str]], block: int) -> list[Any]:
        def spec(name: str) -> VarSpec:
            return (self._source.find_var(name, block) or self._vars[name]).spec

        found = [list(map(spec, filled.get(slot.name, ()))) for slot in op.inputs]
        return [
            each if slot.many else next(iter(each), None) for slot, each in zip(op.inputs, found)
        ]

    def _on_each_place(self, op: OpDesc, layout: Layout | None) -> None:
        definition = lookup(op.type)
        require(not any(slot.previous for slot in definition.inputs), "it edits an array")
        shards = {name: self._shards(name) for name in op.input_names}
        for place in range(self._count):
            inputs = {s: [shards[n][place] for n in names] for s, names in op.inputs.items()}
            outputs = {s: [self._shard(n, place) for n in names] for s, names in op.outputs.items()}
            self._ops.append(replace(op, inputs=inputs, outputs=outputs))
        rows = self._layouts.get(op.inputs["X"][0]) if op.type in _KEEP_ROWS else None
        self._wrote(op.output_names, layout if isinstance(layout, Samples) else None, whole=False)
        if isinstance(rows, Samples):
            self._wrote(op.outputs[definition.outputs[0].name], rows, whole=False)
        self.written.update(filter(self._is_state, op.output_names))

    def _recurrence(self, loop: OpDesc) -> None:
        """A DynamicRNN, all of whose steps treat each sequence by itself."""
        condition = loop.inputs.get("Condition", [""])[0]
        require(self._layouts.get(condition) is Other.STEPS, "the places may take other paths")
        assert loop.sub_block is not None
        body = self._source.blocks[loop.sub_block].ops
        # The second time, each variable holds what an earlier iteration left in it.
        for op in body * 2:
            require(op.sub_block is None, "a block is nested")
            require(not any(map(self._is_state, op.output_names)), "the loop writes state")
            if any(name in self._layouts for name in op.input_names):
                for name in self._sharded.intersection(op.input_names):
                    self._join(name)
                layout = self._layout_of(op, loop.sub_block)
                require(layout in (Other.SORTED, Other.STEPS), "a step mixes the sequences")
                self._wrote(op.output_names, layout, whole=True)
            else:
                require(Tag.RANDOM not in lookup(op.type).tags, "each place draws its own")
                require(self._layouts.keys().isdisjoint(op.output_names), "a layout changes")
        counters = {name for op in body for name in op.output_names} - self._layouts.keys()
        self._wrote([*counters], Other.STEPS, whole=True)
        self._ops.append(loop)

    def _backward(self, op: OpDesc, average: bool) -> None:
        (loss,) = op.inputs["Targets"]
        plain = not (op.attrs.get("seeded") or op.attrs.get("clipped"))
        require(plain and self._parts.losses == (loss,), "its gradients depend on the shards")
        require(self._layouts.keys().isdisjoint(op.outputs["Grads"]), "a gradient is fed")
        require(loss in self._layouts and self._vars[loss].spec.shape == (1,), "no one loss")
        losses, total = loss, f"{loss}@TOTAL"
        if not (loss in self._whole and self._layouts[loss] is Other.PLACES):
            self._add("concat", self._shards(loss), [losses := f"{loss}@JOINED"], axis=0)
        self._add("mean" if average else "reduce_sum", [losses], [total])
        pairs = dict(zip(op.outputs["Grads"], op.inputs["Sources"]))
        kept = {g: n for g, n in pairs.items() if self._is_state(n) and n not in self._layouts}
        stopped = [*op.attrs.get("stopped", ())]
        stopped += [on_place(name, place) for name in stopped for place in range(self._count)]
        inputs = {"Targets": [total], "Sources": list(kept.values())}
        attrs = op.attrs | {"stopped": stopped}
        self._ops.append(replace(op, inputs=inputs, outputs={"Grads": list(kept)}, attrs=attrs))
        # The other gradients are not computed, so nothing may read them.
        self._layouts.update(dict.fromkeys(pairs.keys() - kept.keys()))

    def _update(self, op: OpDesc) -> None:
        """Whatever it reads besides gradients, such as a learning rate, is the first place's."""
        if self._layouts.keys() & reads_and_writes(with_body(self._source, op))[0]:
            require(op.sub_block is None, "a block reads the first place's values")
            inputs = {s: [self._shards(n)[0] for n in names] for s, names in op.inputs.items()}
            op = replace(op, inputs=inputs)
        self._run_once(op)

    def _fetch(self, name: str) -> tuple[list[str], Layout | None]:
        layout = self._layouts.get(name)
        if name in self._whole and (isinstance(layout, Samples) or layout is Other.PLACES):
            return [name], layout
        return self._shards(name), None
