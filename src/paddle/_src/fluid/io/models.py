"""Saves and loads inference models."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from paddle._src.fluid.execution.executor import Executor, global_scope
from paddle._src.fluid.framework import Program, Variable, VarType, as_list, name_of
from paddle._src.fluid.framework.spellings import accepts_earlier
from paddle._src.fluid.io.variables import program_of
from paddle._src.refusals import refuses
from refluid.errors import FormatError
from refluid.formats.folder import Writer, save_files
from refluid.formats.paths import StrPath
from refluid.formats.program import encode_program
from refluid.runtime.checkpoint.variables import (
    is_saved,
    load_into_scope,
    stored_tensors,
    tensor_files,
    with_present_shape,
)
from refluid.runtime.inference_model import MODEL_FILE, InferenceModel, add_ports
from refluid.runtime.locking import between_steps


@accepts_earlier(renamed={"save_file_name": "params_filename"})
def save_inference_model(
    dirname: StrPath,
    feeded_var_names: str | Sequence[str],
    target_vars: Variable | Sequence[Variable],
    executor: Executor,
    main_program: Program | None = None,
    model_filename: str | None = None,
    params_filename: str | None = None,
    export_for_deployment: bool = True,
    program_only: bool = False,
) -> list[str]:
    """Save what computes the targets from the feeds, in test mode, with its weights.

    Returns the names of the model's outputs. The caller's program is left as it was.

    Args:
        dirname: The folder, which is created if need be.
        feeded_var_names: The names of the model's inputs.
        target_vars: The variables that are its outputs.
        executor: Not used: the values are those of the global scope.
        main_program: The program, by default the main one.
        model_filename: The program's file, by default `__model__`.
        params_filename: One file for all the weights. By default each gets a file with its name.
        export_for_deployment: If False, the whole program is saved, unpruned, and its file's name
            ends in `.main_program`.
        program_only: Save no weights.

    >>> x = fluid.data("x", [None, 2])
    >>> y = layers.fc(x, 1)
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> _ = exe.run(fluid.default_startup_program())
    >>> outputs = fluid.io.save_inference_model("model", ["x"], [y], exe)
    >>> import os
    >>> sorted(os.listdir("model"))
    ['__model__', 'fc_0.b_0', 'fc_0.w_0']
    """
    feeds, targets = as_list(feeded_var_names), as_list(target_vars)
    if not all(isinstance(name, str) for name in feeds):
        raise ValueError("feeded_var_names must be a list of names")
    if not all(isinstance(target, Variable) for target in targets):
        raise ValueError("target_vars must be a list of Variables")
    if export_for_deployment and not targets:
        raise ValueError("target_vars must list at least one Variable")
    source, model_file = program_of(main_program), os.path.basename(model_filename or MODEL_FILE)
    if export_for_deployment:
        program = source._prune_with_input(feeds, targets)._inference_optimize()
        for name in feeds:
            program.global_block()._clone_variable(source.global_block().var(name), False)
    else:
        program, model_file = source.clone(), f"{model_file}.main_program"
    fetches = [_output(program, index, name_of(var)) for index, var in enumerate(targets)]
    if export_for_deployment:
        add_ports(program.ir, feeds, fetches)
    weights = [var for var in program.ir.all_vars() if is_saved(var)]
    for var in weights:
        var.spec = with_present_shape(var, global_scope()).spec
    names = [] if program_only else [var.name for var in weights]
    combined = os.path.basename(params_filename) if params_filename and names else None
    with between_steps():
        files: dict[str, Writer | bytes] = {
            **tensor_files(stored_tensors(global_scope(), names), combined, weights)
        }
        if model_file in files:
            raise FormatError(f"the model and its weights cannot both be saved as {model_file!r}")
        save_files(dirname, files | {model_file: encode_program(program.ir)})
    return fetches


def prepend_feed_ops(
    inference_program: Program, feed_target_names: Sequence[str], feed_holder_name: str = "feed"
) -> None:
    """Mark the variables `feed_target_names` as the inputs of `inference_program`, in order.

    `feed_holder_name` names the variable that supplies them.
    """
    block = inference_program.global_block()
    for column, var in enumerate([block.var(name) for name in feed_target_names]):
        holder = block.create_var(VarType.FEED_MINIBATCH, feed_holder_name, persistable=True)
        block._prepend_op("feed", {"X": holder}, {"Out": var}, {"col": column})


def append_fetch_ops(
    inference_program: Program, fetch_target_names: Sequence[str], fetch_holder_name: str = "fetch"
) -> None:
    """Mark the variables `fetch_target_names` as the outputs of `inference_program`, in order.

    `fetch_holder_name` names the variable that collects them.
    """
    block = inference_program.global_block()
    holder = block.create_var(VarType.FETCH_LIST, fetch_holder_name, persistable=True)
    for column, name in enumerate(fetch_target_names):
        block.append_op("fetch", {"X": name}, {"Out": holder}, {"col": column})


def _output(program: Program, index: int, target: str) -> str:
    """Pass a target through a scale by 1, under the name that the original's clients expect."""
    block = program.global_block()
    names = (f"save_infer_model/scale_{index}.tmp_{n}" for n in range(len(block.vars) + 1))
    out = block.create_var(name=next(name for name in names if not block.has_var(name)))
    block.append_op(type="scale", inputs={"X": target}, outputs={"Out": out}, attrs={"scale": 1.0})
    return out.name


@accepts_earlier(renamed={"load_file_name": "params_filename"})
@refuses("pserver_endpoints", "pserver_endpoints: refluid does not shard a table over servers")
def load_inference_model(
    dirname: StrPath | None,
    executor: Executor,
    model_filename: Any = None,
    params_filename: Any = None,
    pserver_endpoints: Sequence[str] | None = None,
) -> list[Any]:
    """Load a model into the global scope. Returns its program, feed names and output variables.

    Without a folder, the two file names hold the files' bytes.

    Args:
        dirname: The folder that `save_inference_model` wrote, or None.
        executor: Not used: the values are those of the global scope.
        model_filename: The program's file, by default `__model__`.
        params_filename: The weights' file, if they were saved in one.
        pserver_endpoints: Must be None: tables are not sharded over servers.

    >>> x = fluid.data("x", [None, 2])
    >>> y = layers.fc(x, 1)
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> _ = exe.run(fluid.default_startup_program())
    >>> _ = fluid.io.save_inference_model("model", ["x"], [y], exe)
    >>> program, feeds, outputs = fluid.io.load_inference_model("model", exe)
    >>> exe.run(program, {feeds[0]: np.zeros([1, 2], "float32")}, outputs)
    [array([[0.]], dtype=float32)]
    """
    if dirname is None:
        if not (isinstance(model_filename, bytes) and isinstance(params_filename, bytes)):
            raise ValueError("give a dirname, or the bytes of the model and of its parameters")
        model = InferenceModel.from_bytes(model_filename, params_filename)
    elif not Path(dirname).is_dir():
        raise FormatError(f"there is no folder {dirname}")
    else:
        combined = params_filename and os.path.basename(params_filename)
        model = InferenceModel.read(
            dirname, os.path.basename(model_filename or MODEL_FILE), combined
        )
    load_into_scope(global_scope(), model.tensors, model=str(dirname or "memory"))
    program = Program.wrapping(model.program)
    return [program, model.feeds, [program.global_block().var(name) for name in model.fetches]]
