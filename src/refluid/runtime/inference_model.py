"""A saved inference model: a program with its inputs, its outputs and its weights."""

import io
from dataclasses import dataclass, replace
from pathlib import Path

from refluid.errors import FormatError
from refluid.formats.folder import saved_folder
from refluid.formats.paths import StrPath
from refluid.formats.pickles import decode_pickled_model, is_pickle
from refluid.formats.program import decode_program
from refluid.formats.tensors import LoDArray, read_combined
from refluid.ir import OpDesc, ProgramDesc, VarDesc, VarSpec, VarType
from refluid.ops.compatibility import check_compatible
from refluid.runtime.checkpoint.stale_weights import MODEL_FILE, read_current
from refluid.runtime.checkpoint.variables import as_expected, is_saved, read_tensors, resized_by

_FILE_OPERATORS = {"save", "save_combine", "load", "load_combine"}


@dataclass
class InferenceModel:
    program: ProgramDesc
    feeds: list[str]
    fetches: list[str]
    tensors: dict[str, LoDArray]

    @classmethod
    def read(
        cls, folder: StrPath, model_file: str = MODEL_FILE, params_file: str | None = None
    ) -> "InferenceModel":
        """Read a folder, whose weights are in a file each or all in `params_file`."""
        with saved_folder(folder) as saved:
            model = cls.decode(saved.read(model_file), str(Path(folder, model_file)))
            model.tensors = read_current(saved, model.expected_weights(), params_file, model_file)
        return model

    @classmethod
    def read_files(cls, model_path: StrPath, params_path: StrPath) -> "InferenceModel":
        """Read a program file and a combined parameter file, wherever each is."""
        first, second = Path(model_path), Path(params_path)
        if first.parent == second.parent:
            return cls.read(first.parent, first.name, second.name)
        with saved_folder(first.parent) as saved:
            model = cls.decode(saved.read(first.name), str(first))
        with saved_folder(second.parent) as saved:
            model.tensors = read_tensors(saved, model.expected_weights(), second.name)
        return model

    @classmethod
    def from_bytes(cls, program: bytes, params: bytes) -> "InferenceModel":
        model = cls.decode(program, "the model")
        expected = {var.name: var.spec for var in model.expected_weights()}
        model.tensors = read_combined(io.BytesIO(params), "the parameters", expected)
        return model

    @classmethod
    def decode(cls, data: bytes, source: str) -> "InferenceModel":
        """The model in a `__model__` file, without its weights."""
        model = cls.decode_unchecked(data, source)
        check_compatible(model.program, source)
        return model

    @classmethod
    def decode_unchecked(cls, data: bytes, source: str) -> "InferenceModel":
        """The same, only to be looked at: its operators may not mean what they mean here."""
        if data[:1] == b"{" and b'"base_code"' in data[:64]:
            raise FormatError(
                f"{source} is a model of PaddlePaddle 3, which that release runs and refluid does "
                "not. It writes a .pdmodel if FLAGS_enable_pir_api=0 is set"
            )
        if is_pickle(data):
            program, feeds, fetches = decode_pickled_model(data, source)
        else:
            program = decode_program(data, source)
            feeds, fetches = ports(program, "feed"), ports(program, "fetch")
        for name in (*feeds, *fetches):
            if name not in program.blocks[0].vars:
                raise FormatError(f"{source} does not declare its input or output {name!r}")
        _refuse_file_operators(program, source)
        return cls(program, feeds, fetches, {})

    def weights(self) -> list[VarDesc]:
        return [var for var in self.program.all_vars() if is_saved(var)]

    def expected_weights(self) -> list[VarDesc]:
        """The weights, with the shapes that their files must have."""
        resized = resized_by(self.program)
        lookups = (op for _, op in self.program.walk() if op.type.startswith("lookup_table"))
        tables = {name for op in lookups for name in op.inputs.get("W", ())}
        weights = (as_expected(var, resized) for var in self.weights())
        # The original saves a pretrained table with the rows that it has, whatever was declared.
        return [
            replace(var, spec=var.spec.with_shape(-1, *var.spec.shape[1:]))
            if var.name in tables and var.spec.shape
            else var
            for var in weights
        ]


def parse_program(data: bytes) -> ProgramDesc:
    """A program that is to run, from its bytes."""
    program = decode_program(data)
    _refuse_file_operators(program, "the program")
    check_compatible(program, "the program")
    return program


def _refuse_file_operators(program: ProgramDesc, source: str) -> None:
    for op in (op for block in program.blocks for op in block.ops):
        if op.type in _FILE_OPERATORS:
            raise FormatError(f"{source} has the operator {op.type}: a model may not use files")


def ports(program: ProgramDesc, kind: str) -> list[str]:
    """The names that a program's "feed" or "fetch" operators give, in order."""
    ops = [op for op in program.blocks[0].ops if op.type == kind]
    ops.sort(key=lambda op: column if isinstance(column := op.attrs.get("col"), int) else 0)
    return [name for op in ops for name in (op.output_names if kind == "feed" else op.input_names)]


def add_ports(program: ProgramDesc, feeds: list[str], fetches: list[str]) -> None:
    """Record a model's inputs and outputs, in place of any that it had."""
    block = program.blocks[0]
    for name, kind in (("feed", VarType.FEED_MINIBATCH), ("fetch", VarType.FETCH_LIST)):
        block.vars[name] = VarDesc(name, VarSpec(kind=kind), persistable=True)
    inputs = [
        OpDesc("feed", {"X": ["feed"]}, {"Out": [n]}, {"col": i}) for i, n in enumerate(feeds)
    ]
    outputs = [
        OpDesc("fetch", {"X": [n]}, {"Out": ["fetch"]}, {"col": i}) for i, n in enumerate(fetches)
    ]
    others = (op for op in block.ops if op.type not in ("feed", "fetch"))
    block.ops = [*reversed(inputs), *others, *outputs]
    program.bump_version()
