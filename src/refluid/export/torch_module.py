"""A program as a trainable `torch.nn.Module`."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from refluid.compiler import CPU, Plan
from refluid.core.values import Ragged
from refluid.errors import FeedError, Unsupported, near_match, require
from refluid.export.autograd_modes import autograd_modes, is_recorded, uncast
from refluid.export.layer_module import EagerLayer, LayerModule
from refluid.export.trace_guards import untraced
from refluid.formats.folder import save_files
from refluid.formats.paths import StrPath
from refluid.formats.program import encode_program
from refluid.formats.tensors import LoDArray
from refluid.ir import LoD, ProgramDesc
from refluid.ir.pruning import prune
from refluid.ops.losses import crf_paths
from refluid.ops.vision.normalization import uses_running_statistics
from refluid.runtime import Scope
from refluid.runtime.checkpoint.model_files import read_model
from refluid.runtime.checkpoint.variables import load_into_scope, stored_tensors, tensor_files
from refluid.runtime.executable import NO_TRANSACTION, Executable, prepare
from refluid.runtime.feeds import fed_value
from refluid.runtime.inference_model import MODEL_FILE, InferenceModel, add_ports, ports
from refluid.runtime.locking import between_steps
from refluid.runtime.lod_tensor import LoDTensor

# Input slots that hold running statistics or estimates.
_STATISTICS = ("Mean", "Variance", "U", "V")


@between_steps()
def to_torch(
    model: Any,
    feeds: Sequence[Any] | None = None,
    fetches: Sequence[Any] | None = None,
    scope: Scope | None = None,
    *,
    model_file: str | None = None,
    params_file: str | None = None,
) -> Any:
    """A saved model's path, or a Program with its scope, as a module with a copy of the weights.

    `feeds` and `fetches` list variables or names, and default to a saved model's own.
    A saved model starts in eval mode, and a program that a script built in training mode.
    A `Layer` of dygraph mode takes no other argument, and shares its weights with the module.
    """
    if isinstance(model, EagerLayer):
        others = feeds, fetches, scope, model_file, params_file
        require(all(each is None for each in others), "a Layer takes no other argument")
        return LayerModule(model)
    if isinstance(model, str | os.PathLike):
        require(scope is None, "a saved model has its own weights, so it takes no scope")
        whole = read_model(model, model_file, params_file)
        part = _prune(whole.program, feeds or whole.feeds, fetches or whole.fetches)
        return FluidModule(whole, part, was_saved=True)
    require(
        hasattr(model, "ir"),
        f"to_torch takes a Program or a path, or a Layer, not {type(model).__name__}",
    )
    require(not (model_file or params_file), "model_file and params_file are only for a path")
    if scope is None:
        raise FeedError("give the scope that holds the weights, such as fluid.global_scope()")
    own_feeds, own_fetches = ports(model.ir, "feed"), ports(model.ir, "fetch")
    part = _prune(model.ir, feeds or own_feeds, fetches or own_fetches)
    part.tensors = stored_tensors(scope, (var.name for var in part.weights()))
    # A loaded program does not say which of its variables are parameters.
    parameters = {var.name: var.trainable for var in model.all_parameters()}
    buffers = set() if own_fetches else part.tensors.keys() - parameters.keys()
    stopped = {var.name for var in model.list_vars() if var.stop_gradient} - set(part.feeds)
    stopped.update(name for name, trainable in parameters.items() if not trainable)
    return FluidModule(part, part, bool(own_fetches), buffers, stopped)


def _prune(program: ProgramDesc, feeds: Sequence[Any], fetches: Sequence[Any]) -> InferenceModel:
    """What computes the fetches from the feeds."""
    declared = program.blocks[0].vars
    inputs, outputs = _names(feeds, declared), _names(fetches, declared)
    require(outputs, "list the variables to compute in `fetches`")
    part = prune(program, outputs, inputs)
    for name in inputs:
        part.blocks[0].vars[name] = replace(declared[name], need_check_feed=False)
    add_ports(part, inputs, outputs)
    return InferenceModel(part, inputs, outputs, {})


def _names(given: Any, declared: Collection[str]) -> list[str]:
    listed = given if isinstance(given, list | tuple) else [given]
    names = [each if isinstance(each, str) else each.name for each in listed]
    for name in names:
        if name not in declared:
            raise FeedError(f"the program has no variable {name!r}.{near_match(name, declared)}")
    return names


class FluidModule(nn.Module):
    """Runs a compiled program under autograd. `to_torch` makes one.

    The variable `fc_0.w_0` is the parameter `w_0` of the submodule `fc_0`, so the keys of
    `state_dict` are Fluid's names. `fluid_names` maps every key back, even one that had to change.
    """

    def __init__(
        self,
        whole: InferenceModel,
        part: InferenceModel,
        was_saved: bool,
        buffers: Collection[str] = (),
        stopped: Collection[str] = (),
    ) -> None:
        super().__init__()
        self.feeds, self.fetches = part.feeds, part.fetches
        self.fluid_names: dict[str, str] = {}
        self._whole = replace(whole, tensors={})
        self._program = part.program
        self._was_saved = was_saved
        self._stopped = frozenset(stopped)
        self._places: dict[str, tuple[nn.Module, str]] = {}
        self._lods = {name: lod for name, (_, lod) in whole.tensors.items()}
        fixed = untrained(whole.program).union(buffers)
        for name, (array, _) in sorted(whole.tensors.items()):
            value = torch.tensor(array)
            owner, attribute = self._places[name] = self._place_for(name)
            if name in fixed or not value.is_floating_point():
                owner.register_buffer(attribute, value)
            else:
                owner.register_parameter(attribute, nn.Parameter(value, name not in stopped))
        self.train(not was_saved)
        # A missing feed or operator is reported now, not at the first call.
        self._prepare(CPU)

    def _place_for(self, name: str) -> tuple[nn.Module, str]:
        *path, last = name.split(".")
        owner: nn.Module = self
        for step in path:
            if step and not hasattr(owner, step):
                owner.add_module(step, nn.Module())
            if step not in owner._modules:
                break
            owner = getattr(owner, step)
        else:
            if last and not hasattr(owner, last):
                self.fluid_names[name] = name
                return owner, last
        flat = name.replace(".", "_")
        while not flat or hasattr(self, flat):
            flat += "_"
        self.fluid_names[flat] = name
        return self, flat

    def variable(self, name: str) -> Tensor:
        """The parameter or buffer that has this name in Fluid."""
        return getattr(*self._places[name])

    @torch.compiler.disable(reason="a refluid plan is compiled already")
    def forward(self, *inputs: Any, **named: Any) -> Tensor | tuple[Tensor, ...]:
        """Take a tensor, or `(rows, lengths)`, for each feed. A LoD output comes as its rows."""
        given = dict(zip(self.feeds, inputs)) | named
        if len(inputs) + len(named) != len(self.feeds) or given.keys() != set(self.feeds):
            raise FeedError(f"the module takes each of the inputs {self.feeds} once")
        values = [_as_feed(given[name], partial(uncast, self)) for name in self.feeds]
        with autograd_modes():
            return self._run(values)

    def _run(self, values: list[Any]) -> Tensor | tuple[Tensor, ...]:
        device = self._device(values)
        compiler, declared = self._prepare(device).compiler, self._program.blocks[0].vars
        fed = [fed_value(declared[name], value, device) for name, value in zip(self.feeds, values)]
        state = [Ragged(self.variable(name), self._lods[name]) for name in compiler.reads]
        with untraced():
            plan = compiler.plan_for(fed, state)
        self._refuse_hidden_updates(plan)
        results = plan.run(fed, [state[index] for index in plan.state], [], NO_TRANSACTION)
        for name, (value, lod) in zip(plan.written, results[len(self.fetches) :]):
            with torch.inference_mode(False):  # The buffer outlives the mode.
                setattr(*self._places[name], value.detach().clone())
            self._lods[name] = lod
        outputs = tuple(value for value, _ in results[: len(self.fetches)])
        return outputs[0] if len(outputs) == 1 else outputs

    def _refuse_hidden_updates(self, plan: Plan) -> None:
        if plan.written and (is_recorded() or torch._C._are_functorch_transforms_active()):
            raise Unsupported(
                f"the module updates {plan.written[0]!r}, which a trace or a transform would lose"
                + (": call eval() first" if self.training else "")
            )

    def _device(self, feeds: list[Any]) -> torch.device:
        for name in self._places:
            return self.variable(name).device
        tensors = (each.rows if isinstance(each, Ragged) else each for each in feeds)
        return next((each.device for each in tensors if isinstance(each, Tensor)), CPU)

    def _prepare(self, device: torch.device) -> Executable:
        is_test = not self.training if self._was_saved or not self.training else None
        program = self._program.cached(for_autograd, is_test)
        ports = tuple(self.feeds), tuple(self.fetches)
        return prepare(program, *ports, device, differentiable=True, stopped=self._stopped)

    def write_to(self, scope: Scope) -> None:
        """Copy the weights into a scope, for Fluid programs to use or to save."""
        load_into_scope(scope, self._arrays())

    def save(self, folder: StrPath, params_file: str | None = None) -> None:
        """Write an inference model with these weights. One read from a path is written whole."""
        program = encode_program(_with_attributes(self._whole.program, {"is_test": True}))
        files = tensor_files(self._arrays(), params_file)
        require(MODEL_FILE not in files, f"the weights cannot be saved as {MODEL_FILE}")
        save_files(folder, {**files, MODEL_FILE: program})

    def _arrays(self) -> dict[str, LoDArray]:
        return {
            var.name: (
                self.variable(var.name).numpy(force=True).astype(var.spec.dtype.numpy),
                self._lods[var.name],
            )
            for var in self._whole.weights()
        }

    def extra_repr(self) -> str:
        return f"feeds={self.feeds}, fetches={self.fetches}"


@torch.compiler.disable(reason="the lengths are read on the host")
def crf_loss(emission: Tensor, transition: Tensor, labels: Tensor, lengths: Any) -> Tensor:
    """Each sequence's cost under a linear-chain CRF: the loss that a saved tagger has lost."""
    level = Ragged(emission, _lod(lengths)).sequences
    with autograd_modes():
        return crf_paths.crf_loss(emission.to(transition.dtype), transition, labels, level=level)


def untrained(program: ProgramDesc) -> set[str]:
    """The variables that operators write, or read as statistics."""
    return {
        name
        for _, op in program.walk()
        for names in (op.output_names, *(op.inputs.get(slot, ()) for slot in _STATISTICS))
        for name in names
    }


def _with_attributes(program: ProgramDesc, changes: Mapping[str, bool]) -> ProgramDesc:
    """A copy with other values for attributes, on the operators that have them."""
    copy = program.copy()
    for _, op in copy.walk():
        op.attrs.update({name: value for name, value in changes.items() if name in op.attrs})
    return copy


def for_autograd(program: ProgramDesc, is_test: bool | None) -> ProgramDesc:
    # torch's optimizers mostly refuse sparse gradients.
    mode = {} if is_test is None else {"is_test": is_test}
    program = _with_attributes(program, {"is_sparse": False, **mode})
    # A frozen batch norm writes its statistics back as they were, which is no update.
    for _, op in program.walk():
        flags = map(op.attrs.get, ("is_test", "use_global_stats", "trainable_statistics"))
        if op.type in ("batch_norm", "inplace_abn") and uses_running_statistics(*map(bool, flags)):
            for slot in "Mean", "Variance":
                if op.outputs.get(f"{slot}Out") == op.inputs[slot]:
                    del op.outputs[f"{slot}Out"]
    return program


def _refuse_recording_sequences() -> None:
    if is_recorded():
        raise Unsupported(
            "a trace or an export would fix the lengths of the sequences: use `refluid export`"
        )


def _as_feed(given: Any, convert: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(given, Tensor):
        return convert(given)
    if isinstance(given, Ragged | LoDTensor):
        rows, lod = given if isinstance(given, Ragged) else given.value
        if lod:
            _refuse_recording_sequences()
        return given if rows is None else Ragged(convert(rows), lod)
    if not isinstance(given, tuple):
        return given
    rows, lengths = given
    return Ragged(convert(torch.as_tensor(rows)), _lod(lengths))


def _lod(lengths: Any) -> LoD:
    """One level of lengths, or a list of levels with the outermost first."""
    _refuse_recording_sequences()
    listed = lengths.tolist() if hasattr(lengths, "tolist") else list(lengths)
    nested = listed and torch.as_tensor(listed[0]).ndim
    return LoD.from_lengths(listed if nested else [listed])
