"""Decoders that share one description of a step: a `StateCell`, for training and for search."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from paddle._src.fluid import layers
from paddle._src.fluid.framework import Variable, default_main_program
from paddle._src.fluid.framework.emit import emit_in
from paddle._src.fluid.layers.arguments import check_type

__all__ = ["BeamSearchDecoder", "InitState", "StateCell", "TrainingDecoder"]

# A state's value in this step, and the function that takes its value for the next.
_Carried = tuple[Variable, Callable[[Variable], object]]
_BEFORE, _INSIDE, _AFTER = range(3)


class InitState:
    """A state's first value: `init`, or else `value` in `shape` for each row of `init_boot`.

    With `need_reorder`, training sorts its rows as it sorts the sequences, longest first.
    """

    def __init__(
        self,
        init: Variable | None = None,
        shape: Any = None,
        value: float = 0.0,
        init_boot: Variable | None = None,
        need_reorder: bool = False,
        dtype: Any = "float32",
    ) -> None:
        if init is None:
            if init_boot is None:
                raise ValueError("InitState needs init, or init_boot to count the rows")
            init = layers.fill_constant_batch_size_like(init_boot, shape, dtype, value)
        self._init, self._need_reorder = init, need_reorder

    @property
    def value(self) -> Variable:
        return self._init

    @property
    def need_reorder(self) -> bool:
        return self._need_reorder


class StateCell:
    """The inputs and states of a decoder's step, and the function that computes the next states.

    Args:
        inputs: A variable, or None, for the name of each input.
        states: An `InitState` for the name of each state.
        out_state: The name of the state from which words are predicted.
    """

    def __init__(
        self,
        inputs: dict[str, Variable | None],
        states: Mapping[str, InitState],
        out_state: str,
        name: str | None = None,
    ) -> None:
        if not all(isinstance(state, InitState) for state in states.values()):
            raise ValueError("each state must be an InitState")
        if out_state not in states:
            raise ValueError(f"out_state must be one of {list(states)}, not {out_state!r}")
        self._inputs, self._first_states, self._out_state = inputs, dict(states), out_state
        self._states: dict[str, Any] = dict(states)
        self._updater: Callable[[StateCell], object] | None = None
        self._decoder: _Decoder | None = None
        self._writers: dict[str, Callable[[Variable], object]] = {}

    def get_state(self, state_name: str) -> Variable:
        self._carry_states()
        if state_name not in self._states:
            raise ValueError(f"the cell has no state {state_name!r}")
        return self._states[state_name]

    def get_input(self, input_name: str) -> Variable:
        if (value := self._inputs.get(input_name)) is None:
            raise ValueError(f"the cell has been given no input {input_name!r}")
        return value

    def set_state(self, state_name: str, state_value: Variable) -> None:
        self._carry_states()
        self._states[state_name] = state_value

    def state_updater(self, updater: Callable[["StateCell"], object]) -> Callable[..., object]:
        """Decorate the function that takes the cell, reads its inputs and sets its states."""
        self._updater = updater
        return updater

    def compute_state(self, inputs: Mapping[str, Variable]) -> None:
        """Run the updater on these inputs."""
        if unknown := inputs.keys() - self._inputs.keys():
            raise ValueError(f"the cell has no inputs {sorted(unknown)}")
        if self._updater is None:
            raise ValueError("the cell needs a state_updater")
        self._carry_states()
        self._inputs.update(inputs)
        self._updater(self)

    def update_states(self) -> None:
        """Pass the states on to the next step."""
        self._carry_states()
        for name, write in self._writers.items():
            write(self._states[name])

    def out_state(self) -> Variable:
        return self._states[self._out_state]

    def _carry_states(self) -> None:
        # This waits for the first use, because a DynamicRNN's memories follow its step_input.
        if self._decoder and not self._writers:
            for name, first in self._first_states.items():
                self._states[name], self._writers[name] = self._decoder._carry(first)


class _Decoder:
    _type: int

    def __init__(self, state_cell: StateCell) -> None:
        if state_cell._decoder:
            raise ValueError("the StateCell is in use by another decoder")
        state_cell._decoder = self
        self._cell, self._status = state_cell, _BEFORE

    @property
    def type(self) -> int:
        """1 for training, and 2 for beam search."""
        return self._type

    @property
    def state_cell(self) -> StateCell:
        self._require_inside("state_cell")
        return self._cell

    def _carry(self, first: InitState) -> _Carried:
        raise NotImplementedError

    @contextmanager
    def _stepping(self) -> Iterator[None]:
        if self._status != _BEFORE:
            raise ValueError("a decoder has only one block")
        self._status = _INSIDE
        yield
        self._status, self._cell._decoder, self._cell._writers = _AFTER, None, {}

    def _require_inside(self, method: str) -> None:
        if self._status != _INSIDE:
            raise ValueError(f"{method} belongs inside `with decoder.block():`")

    def _require_finished(self) -> None:
        if self._status != _AFTER:
            raise ValueError("a decoder gives its results only after its block")


class TrainingDecoder(_Decoder):
    """A `DynamicRNN` over the true words, whose memories are a cell's states."""

    BEFORE_DECODER, IN_DECODER, AFTER_DECODER = _BEFORE, _INSIDE, _AFTER
    _type = 1

    def __init__(self, state_cell: StateCell, name: str | None = None) -> None:
        self._rnn = layers.DynamicRNN()
        super().__init__(state_cell)

    @property
    def dynamic_rnn(self) -> layers.DynamicRNN:
        return self._rnn

    @contextmanager
    def block(self) -> Iterator[None]:
        """The layers inside it are one step."""
        with self._stepping(), self._rnn.block():
            yield

    def step_input(self, x: Variable) -> Variable:
        """This step's element of each sequence."""
        self._require_inside("step_input")
        return self._rnn.step_input(x)

    def static_input(self, x: Variable) -> Variable:
        """A whole row or sequence of `x` for each sequence that is still running."""
        self._require_inside("static_input")
        return self._rnn.static_input(x)

    def output(self, *outputs: Variable) -> None:
        """Collect these. Calling the decoder gives them as sequences."""
        self._require_inside("output")
        self._rnn.output(*outputs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._require_finished()
        return self._rnn()

    def _carry(self, first: InitState) -> _Carried:
        memory = self._rnn.memory(first.value, need_reorder=first.need_reorder)
        return memory, partial(self._rnn.update_memory, memory)


class BeamSearchDecoder(_Decoder):
    """A beam search. Call `decode`, or write a step in `block`, then call it for ids and scores.

    Args:
        init_ids, init_scores: A row for each source, with a LoD of two levels.
        target_dict_dim, word_dim: The shape of the embedding that `decode` makes.
        input_var_dict: The cell's inputs that have a row for each source. The others get the
            embedding of the last word.
        topk_size: How many next words of each path compete for the `beam_size` places.
    """

    BEFORE_BEAM_SEARCH_DECODER, IN_BEAM_SEARCH_DECODER = _BEFORE, _INSIDE
    AFTER_BEAM_SEARCH_DECODER = _AFTER
    _type = 2

    def __init__(
        self,
        state_cell: StateCell,
        init_ids: Variable,
        init_scores: Variable,
        target_dict_dim: int,
        word_dim: int,
        input_var_dict: Mapping[str, Variable] = {},
        topk_size: int = 50,
        sparse_emb: bool = True,
        max_len: int = 100,
        beam_size: int = 1,
        end_id: int = 1,
        name: str | None = None,
    ) -> None:
        super().__init__(state_cell)
        self._init_ids, self._init_scores, self._given = init_ids, init_scores, input_var_dict
        self._table_shape: Sequence[int] = [target_dict_dim, word_dim]
        self._topk_size, self._sparse_emb = topk_size, sparse_emb
        self._beam_size, self._end_id = beam_size, end_id
        self._step, self._max_len, self._zero = (
            layers.fill_constant([1], "int64", value, force_cpu=True) for value in (0, max_len, 0)
        )
        self._running = layers.less_than(self._step, self._max_len)
        self._arrays: dict[str, Variable] = {}
        self._results: dict[str, Variable] = {}
        self._updates: list[tuple[Variable, Variable]] = []

    @contextmanager
    def block(self) -> Iterator[None]:
        """The layers inside it are one step."""
        self._parent = default_main_program().current_block()
        with self._stepping(), layers.While(self._running).block():
            yield
            with layers.Switch() as switch, switch.case(self._running):
                layers.increment(self._step)
                for value, array in self._updates:
                    layers.array_write(value, self._step, array)
                layers.less_than(self._step, self._max_len, cond=self._running)

    def early_stop(self) -> None:
        """End the search without keeping this step."""
        layers.fill_constant([1], "bool", 0, force_cpu=True, out=self._running)

    def decode(self) -> None:
        """Build the usual step: an embedding, the cell, and a softmax over its `out_state`."""
        cell = self._cell
        if unknown := self._given.keys() - cell._inputs.keys():
            raise ValueError(f"the cell has no inputs {sorted(unknown)}")
        with self.block():
            ids = self.read_array(self._init_ids, is_ids=True)
            scores = self.read_array(self._init_scores, is_scores=True)
            words = layers.embedding(ids, self._table_shape, self._sparse_emb)
            read = {name: self.read_array(x) for name, x in self._given.items()}
            spread = {name: layers.sequence_expand(x, scores) for name, x in read.items()}
            for name in cell._first_states:
                cell.set_state(name, layers.sequence_expand(cell.get_state(name), scores))
            cell.compute_state(dict.fromkeys(cell._inputs, words) | spread)
            state = layers.lod_reset(cell.out_state(), scores)
            chances = layers.fc(state, self._table_shape[0], act="softmax")
            best, best_ids = layers.topk(chances, self._topk_size)
            totals = layers.elementwise_add(layers.log(best), layers.reshape(scores, [-1]), axis=0)
            next_ids, next_scores = layers.beam_search(
                ids, scores, best_ids, totals, self._beam_size, self._end_id
            )
            with layers.Switch() as switch:
                with switch.case(layers.is_empty(next_ids)):
                    self.early_stop()
                with switch.default():
                    cell.update_states()
            self.update_array(ids, next_ids)
            self.update_array(scores, next_scores)
            for name, x in read.items():
                self.update_array(x, spread[name])

    def read_array(self, init: Variable, is_ids: bool = False, is_scores: bool = False) -> Variable:
        """This step's value of something that starts as `init`. The flags mark the results."""
        self._require_inside("read_array")
        if is_ids and is_scores:
            raise ValueError("an array holds the ids or the scores, not both")
        check_type("read_array", "init", init, Variable)
        array = self._array_from(init)
        if is_ids or is_scores:
            self._results["ids" if is_ids else "scores"] = array
        value = layers.array_read(array, self._step)
        self._arrays[value.name] = array
        return value

    def update_array(self, array: Variable, value: Variable) -> None:
        """Make `value` the next step's value of `array`, which `read_array` gave."""
        self._require_inside("update_array")
        check_type("update_array", "array", array, Variable)
        check_type("update_array", "value", value, Variable)
        if array.name not in self._arrays:
            raise ValueError(f"{array.name!r} did not come from read_array")
        self._updates.append((value, self._arrays[array.name]))

    def __call__(self) -> Any:
        self._require_finished()
        if len(self._results) != 2:
            raise ValueError("the step must call read_array with is_ids, and with is_scores")
        ids, scores = self._results["ids"], self._results["scores"]
        return layers.beam_search_decode(ids, scores, self._beam_size, self._end_id)

    def _array_from(self, first: Variable) -> Variable:
        prefix = "beam_search_decoder_array"
        return emit_in(self._parent, "write_to_array", prefix, X=first, I=self._zero)

    def _carry(self, first: InitState) -> _Carried:
        array = self._array_from(first.value)

        def write(state: Variable) -> None:
            layers.array_write(state, layers.increment(self._step, in_place=False), array)

        return layers.array_read(array, self._step), write
