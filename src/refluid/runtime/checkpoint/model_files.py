"""Finds a saved model's files in the layouts that people use."""

from dataclasses import dataclass
from pathlib import Path

from refluid.errors import FormatError
from refluid.formats.folder import saved_folder
from refluid.formats.paths import StrPath
from refluid.runtime.checkpoint.stale_weights import PARAMS_NAMES, newest_layout
from refluid.runtime.inference_model import MODEL_FILE, InferenceModel

_PROGRAM_NAMES = (MODEL_FILE, "model")
_PROGRAM_SUFFIXES = (".pdmodel", ".model")
_PARAMS_SUFFIXES = (".pdiparams", ".params")


@dataclass(frozen=True)
class ModelFiles:
    program: Path
    # None where each variable has a file of its own, beside the program.
    params: Path | None

    def read(self) -> InferenceModel:
        if self.params is None:
            return InferenceModel.read(self.program.parent, self.program.name)
        return InferenceModel.read_files(self.program, self.params)


def read_model(
    path: StrPath, model_file: str | None = None, params_file: str | None = None
) -> InferenceModel:
    """The model at a path, with its weights. The arguments are those of `find_model`."""
    return find_model(path, model_file, params_file).read()


def find_model(
    path: StrPath, model_file: str | None = None, params_file: str | None = None
) -> ModelFiles:
    """The files of the model at `path`: its folder, the folder above that, or its program file.

    `model_file` is relative to the folder given, and `params_file` to the program's folder.
    """
    program = find_program(path, model_file)
    return ModelFiles(program, program.parent / params_file if params_file else _params_of(program))


def find_program(path: StrPath, model_file: str | None = None) -> Path:
    """The program file alone, for a caller that needs no weights."""
    path = Path(path)
    if not path.exists():
        raise FormatError(f"there is no file or folder {path}")
    if not path.is_dir():
        if model_file:
            raise FormatError(f"{path} is a file, so it cannot hold the model file {model_file}")
        return path
    if model_file:
        return path / model_file
    found = programs_in(path) or [
        program for inner in sorted(path.iterdir()) for program in programs_in(inner)
    ]
    if not found:
        raise FormatError(
            f"{path} holds no saved model: there is no {MODEL_FILE}, model or *.pdmodel in it. "
            "If the program's file has another name, give that file's path."
        )
    if len(found) > 1:
        raise FormatError(f"{path} holds several models ({_listed(found, path)}): name one")
    return found[0]


def programs_in(folder: Path) -> list[Path]:
    """The files directly in a folder that are named as programs are."""
    if not folder.is_dir():
        return []
    # PaddlePaddle 3's programs are found, so that reading them can say what they are.
    later = (path.with_suffix(".json") for path in sorted(folder.glob("*.pdiparams")))
    return _files_named(folder, _PROGRAM_NAMES, _PROGRAM_SUFFIXES) or [*filter(Path.is_file, later)]


def read_program(program: Path, checked: bool = True) -> InferenceModel:
    """The model in a program file, without its weights. One that is not `checked` must not run."""
    decode = InferenceModel.decode if checked else InferenceModel.decode_unchecked
    with saved_folder(program.parent) as saved:
        return decode(saved.read(program.name), str(program))


def _params_of(program: Path) -> Path | None:
    folder, weights = program.parent, read_program(program).expected_weights()
    if not weights:
        return None
    names = [var.name for var in weights]
    found = _files_named(folder, PARAMS_NAMES, _PARAMS_SUFFIXES)
    found = [path for path in found if path.name not in names]
    found = [path for path in found if path.stem == program.stem] or found
    with saved_folder(folder) as saved:
        if not (missing := [name for name in names if not saved.exists(name)]):
            layout = newest_layout(saved, program.name, weights, [path.name for path in found])
            return folder / layout if layout else None
    if not found:
        raise FormatError(
            f"{folder} lacks weights, such as {missing[0]!r}, and has no __params__, params or "
            "*.pdiparams. If they are in one file of another name, give that name."
        )
    if len(found) > 1:
        raise FormatError(
            f"{folder} holds several parameter files ({_listed(found, folder)}): name one"
        )
    return found[0]


def _files_named(folder: Path, names: tuple[str, ...], suffixes: tuple[str, ...]) -> list[Path]:
    listed = {path.name for path in folder.glob("*") if path.suffix in suffixes}
    with saved_folder(folder) as saved:
        return [folder / name for name in sorted(listed.union(names)) if saved.exists(name)]


def _listed(paths: list[Path], folder: Path) -> str:
    shown = ", ".join(str(path.relative_to(folder)) for path in paths[:5])
    return f"{shown}, ..." if len(paths) > 5 else shown
