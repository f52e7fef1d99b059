"""The process that `refluid run` becomes. Its arguments: VERSION KIND TARGET [ARGUMENT ...]."""

import ast
import builtins
import runpy
import sys
import zipfile
from functools import partial
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from refluid.launching import notebook
from refluid.launching.python2 import importer

PYTHON2_HINT = "If this is Python 2 source, start it with `refluid run --python2`."


def _new_main() -> ModuleType:
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module)["__builtins__"] = builtins
    return module


def _run(target: str, is_module: bool, python2: bool) -> None:
    path = Path(target).absolute()
    is_application = not is_module and (path.is_dir() or zipfile.is_zipfile(path))
    folder = Path.cwd() if is_module else path if is_application else path.resolve().parent
    sys.path.insert(0, str(folder))
    if python2:
        importer.install(folder)
    if is_module:
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    elif is_application or path.suffix == ".pyc":
        runpy.run_path(target, run_name="__main__")
    elif path.suffix == ".ipynb":
        parse = partial(importer.parse, futures=set()) if python2 else ast.parse
        notebook.run(path, vars(_new_main()), parse)
    else:
        loader = (importer.Loader if python2 else SourceFileLoader)("__main__", str(path))
        module = _new_main()
        module.__file__, module.__loader__ = str(path), loader
        exec(loader.source_to_code(path.read_bytes(), str(path)), vars(module))


def _report(error: Exception) -> None:
    """Print the traceback from the program's first frame on, as `python` would."""
    ours = (str(Path(__file__).parent), "<frozen ", ast.__file__)
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(ours):
        frames = frames.tb_next
    sys.excepthook(type(error), error.with_traceback(frames), frames)


def main() -> None:
    version, kind, *sys.argv = sys.argv[1:]
    try:
        _run(sys.argv[0], is_module=kind == "module", python2=version == "2")
    except Exception as error:
        if isinstance(error, SyntaxError) and version != "2":
            error.add_note(PYTHON2_HINT)
        _report(error)
        sys.exit(1)


if __name__ == "__main__":
    main()
