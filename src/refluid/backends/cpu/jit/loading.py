"""Native routines as machine code: from the cache on disk, or else from the compiler.

A cached routine loads without Numba, whose import alone takes longer than all the rest.
"""

import hashlib
import importlib
import json
import os
import re
import shutil
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from refluid.core.forking import fork_safe_lock

SYMBOL_PREFIX = "refluid."
_DIGEST_BYTES = hashlib.sha256().digest_size
_FOLDERS_KEPT = 16  # each serves one compiler on one kind of processor
_IMPORTS = re.compile(
    rb"^from refluid\.backends\.cpu\.([\w.]+ import (?:\([^)]*|.*))", re.MULTILINE
)


class Build(NamedTuple):
    layout: str  # of the arguments, in the letters of `struct`
    needs: list[str]  # the routines that this one calls
    code: bytes


class Loaded(NamedTuple):
    layout: str
    address: int


_lock = fork_safe_lock()
_loaded: dict[str, Loaded] = {}


def load(name: str) -> Loaded:
    """The routine called `module.function` in `refluid.backends.cpu.routines`."""
    with _lock:
        if name not in _loaded:
            path = cache_path(name)
            _loaded[name] = _link(name, _read(path) or _compile(name, path))
        return _loaded[name]


def load_generated(source: str, layout: str) -> str:
    """Load the function `routine` of some LLVM IR, and give the name that `load` knows it by."""
    name = f"generated.{hashlib.sha256(source.encode()).hexdigest()[:32]}"
    with _lock:
        if name not in _loaded:
            path = cache_folder() / f"{name}.bin"
            if not (build := _read(path)):
                module = _llvm().parse_assembly(source)
                module.get_function("routine").name = SYMBOL_PREFIX + name
                build = _store(path, Build(layout, [], target_machine().emit_object(module)))
            _loaded[name] = _link(name, build)
    return name


def cache_path(name: str) -> Path:
    """Any change to the routine's module, or to what that imports, gives another file."""
    return cache_folder() / f"{name}-{_source_digest(name.partition('.')[0])}.bin"


@cache
def _source_digest(module: str) -> str:
    here = Path(__file__).parent
    unread = sorted([*here.glob("*.py"), *here.parent.glob("routines/*.py")])
    key, names = hashlib.sha256(), {module}
    while path := next((each for each in unread if each.stem in names), None):
        unread.remove(path)
        key.update(source := path.read_bytes())
        names.update(re.findall(r"\w+", b" ".join(_IMPORTS.findall(source)).decode()))
    return key.hexdigest()[:16]


@cache
def cache_folder() -> Path:
    """Another compiler or processor gives another folder."""
    compiler = importlib.import_module("llvmlite").__version__  # Numba pins it
    key = hashlib.sha256(repr([compiler, target_machine().triple, *processor()]).encode())
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    root = os.environ.get("NUMBA_CACHE_DIR") or home
    return Path(root, "refluid", f"kernels-{key.hexdigest()[:16]}")


@cache
def target_machine() -> Any:
    return _new_target_machine()


def _llvm() -> Any:
    return importlib.import_module("llvmlite.binding")


def processor() -> tuple[str, str]:
    """The name and features to compile for. Numba's settings choose other than the host's."""
    name, features = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        features = "" if name else _llvm().get_host_cpu_features().flatten()
    return name or _llvm().get_host_cpu_name(), features


def _new_target_machine() -> Any:
    llvm = _llvm()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(*processor(), opt=3, codemodel="jitdefault", jit=True)


@cache
def _engine() -> Any:
    machine = _new_target_machine()  # The engine takes it over.
    return _llvm().create_mcjit_compiler(_llvm().parse_assembly(""), machine)


def _link(name: str, build: Build) -> Loaded:
    for needed in build.needs:
        load(needed)
    engine = _engine()
    engine.add_object_file(_llvm().ObjectFileRef.from_data(build.code))
    engine.finalize_object()
    address = engine.get_function_address(SYMBOL_PREFIX + name)
    _llvm().add_symbol(SYMBOL_PREFIX + name, address)
    return Loaded(build.layout, address)


def _compile(name: str, path: Path) -> Build:
    _announce()
    importlib.import_module(f"refluid.backends.cpu.routines.{name.partition('.')[0]}")
    build = importlib.import_module("refluid.backends.cpu.jit.toolchain").build(name)
    return _store(path, build)


def _store(path: Path, build: Build) -> Build:
    with suppress(OSError):  # Without a cache, the next process compiles again.
        _write(path, build)
        _drop_old_folders()
    return build


@cache
def _drop_old_folders() -> None:
    folders = sorted(cache_folder().parent.glob("kernels-*"), key=lambda each: each.stat().st_mtime)
    for folder in folders[:-_FOLDERS_KEPT]:
        shutil.rmtree(folder)


@cache
def _announce() -> None:
    message = f"refluid: compiling CPU kernels (a few seconds), to keep in {cache_folder()}"
    print(message, file=sys.stderr, flush=True)


def _read(path: Path) -> Build | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    if hashlib.sha256(content).digest() != digest:
        return None
    header, _, code = content.partition(b"\n")
    layout, needs = json.loads(header)
    return Build(layout, needs, code)


def _write(path: Path, build: Build) -> None:
    content = json.dumps([build.layout, build.needs]).encode() + b"\n" + build.code
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.write_bytes(hashlib.sha256(content).digest() + content)
        draft.replace(path)
