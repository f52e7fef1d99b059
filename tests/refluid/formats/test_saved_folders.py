import errno
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from refluid.errors import FormatError
from refluid.formats.folder import MARKER, open_saved, save_file, save_files, saved_folder
from refluid.formats.paths import path_inside

OLD = {"a": b"old a", "b": b"old b", "layer/w": b"old w"}
NEW = {"a": b"new a", "b": b"new b", "layer/w": b"new w", "added/deep/w": b"new too"}
USERS = {"notes.txt": b"mine", "layer/notes.txt": b"mine too"}


def on_disk(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def loaded(folder):
    with saved_folder(folder) as saved:
        return {name: saved.read(name) for name in NEW if saved.exists(name)}


def leftovers(folder):
    return list(folder.glob(".*"))


def save_with_hook(folder, files, hook):
    """Save, calling `hook` before each write, sync, rename and change of a folder."""
    busy = []

    def hooked(function):
        def call(*arguments, **options):
            if not busy:
                busy.append(True)
                hook()
                busy.clear()
            return function(*arguments, **options)

        return call

    def in_halves(data):
        return lambda file: [
            (hooked(file.write)(part), file.flush()) for part in (data[:2], data[2:])
        ]

    with pytest.MonkeyPatch.context() as patch:
        for name in ("mkdir", "fsync", "replace", "unlink", "rmdir"):
            patch.setattr(os, name, hooked(getattr(os, name)))
        save_files(folder, {name: in_halves(data) for name, data in files.items()})


def states_during_save(folder, files):
    """Copies of the folder as a kill at each step would leave it."""
    copies = []

    def copy():
        copies.append(shutil.copytree(folder, f"{folder}-{len(copies)}"))

    save_with_hook(folder, files, copy)
    return [folder.with_name(os.path.basename(copy)) for copy in copies]


@pytest.fixture
def checkpoint(tmp_path):
    save_files(tmp_path / "checkpoint", OLD | USERS)
    return tmp_path / "checkpoint"


def test_a_finished_save_leaves_only_its_files(checkpoint):
    save_files(checkpoint, NEW)
    assert on_disk(checkpoint) == NEW | USERS
    assert not leftovers(checkpoint)


def test_a_kill_at_any_step_leaves_the_old_state_or_the_new(checkpoint):
    outcomes = []
    for folder in states_during_save(checkpoint, NEW):
        before, state = on_disk(folder), loaded(folder)
        assert state in (OLD, NEW)
        assert on_disk(folder) == before, "reading must work on a read-only folder"
        outcomes.append(state == NEW)
        save_files(folder, {"later": b""})
        assert on_disk(folder) == state | USERS | {"later": b""}
        assert not leftovers(folder)
    assert outcomes == sorted(outcomes)
    assert outcomes.count(False) > 2 * len(NEW)
    assert outcomes.count(True) > len(NEW)


def test_a_second_kill_while_recovering_does_no_harm(checkpoint):
    states = states_during_save(checkpoint, NEW)
    half_moved = next(folder for folder in states if on_disk(folder)["a"] == NEW["a"])
    newer = dict.fromkeys(NEW, b"newer")
    for folder in states_during_save(half_moved, newer):
        assert loaded(folder) in (NEW, newer)


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failure_at_any_step_leaves_the_old_state_or_the_new(checkpoint, failure):
    for failing_step in range(len(states_during_save(checkpoint, NEW))):
        folder, steps = checkpoint.with_name(f"failed-{failing_step}"), count(-failing_step)
        save_files(folder, OLD | USERS)

        def fail(steps=steps):
            if next(steps) == 0:
                raise failure

        try:
            save_with_hook(folder, NEW, fail)
        except (FormatError, KeyboardInterrupt) as error:
            if isinstance(error, FormatError):
                assert str(folder) in str(error) and "No space left" in str(error)
                assert loaded(folder) == (NEW if "will load" in str(error) else OLD)
            if loaded(folder) != NEW:
                assert on_disk(folder) == OLD | USERS
        else:
            assert on_disk(folder) == NEW | USERS


def test_a_real_kill_releases_its_stage(checkpoint):
    script = (
        "import os, sys; from refluid.formats.folder import save_files\n"
        "save_files(sys.argv[1], {'a': b'new', 'b': lambda file: os.kill(os.getpid(), 9)})"
    )
    assert subprocess.run([sys.executable, "-c", script, checkpoint]).returncode == -signal.SIGKILL
    assert loaded(checkpoint) == OLD
    assert leftovers(checkpoint)
    save_files(checkpoint, NEW)
    assert not leftovers(checkpoint)


def test_a_full_disk_names_the_file(checkpoint):
    def no_room(file):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(FormatError, match=r"checkpoint/b, so nothing was changed: No space"):
        save_files(checkpoint, {"a": b"new", "b": no_room})


def test_a_save_does_not_disturb_one_in_progress(checkpoint):
    save_files(checkpoint, {"a": b"1", "b": lambda file: save_file(checkpoint / "other", b"2")})
    assert on_disk(checkpoint) == OLD | USERS | {"a": b"1", "b": b"", "other": b"2"}


def test_readers_never_see_a_mix_of_concurrent_saves(tmp_path):
    def save_and_look(value):
        save_files(tmp_path, dict.fromkeys(NEW, bytes([value])))
        return len(set(loaded(tmp_path).values()))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(save_and_look, range(24))) == {1}


def test_an_open_file_does_not_hold_up_a_save(checkpoint):
    with open_saved(checkpoint, "a") as file:
        save_files(checkpoint, NEW)
        assert file.read() == OLD["a"]


def test_permissions_are_kept(checkpoint):
    (checkpoint / "a").chmod(0o600)
    save_files(checkpoint, NEW)
    assert (checkpoint / "a").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("names", [["layer"], ["b/w"], ["c", "c/w"], ["c/w", "c//w"], ["c" * 300]])
def test_what_cannot_be_moved_into_place_is_refused_first(checkpoint, names):
    with pytest.raises(FormatError, match="cannot save"):
        save_files(checkpoint, dict.fromkeys(["a", *names], b"new"))
    assert on_disk(checkpoint) == OLD | USERS


@pytest.mark.parametrize("name", ["fc_0.w_0", "@LR_DECAY_COUNTER@", "a/b", "权重 1", "..w", "a:0"])
def test_ordinary_names_are_paths(tmp_path, name):
    assert path_inside(tmp_path, name) == tmp_path / name


@pytest.mark.parametrize(
    "name",
    ["../w", "a/../../w", "/w", "..\\w", "w\0", "", ".", "a/", f"{MARKER}/w", "a/" * 65 + "w"],
)
def test_unsafe_names_are_refused_by_name(tmp_path, name):
    with pytest.raises(FormatError) as error:
        path_inside(tmp_path, name)
    assert repr(name) in str(error.value)


def test_a_linked_subfolder_cannot_lead_outside(checkpoint, tmp_path):
    (checkpoint / "link").symlink_to(tmp_path)
    with pytest.raises(FormatError, match=r"'link/w'.*out of the folder"):
        save_files(checkpoint, {"link/w": b""})


def test_a_linked_file_is_read_but_not_written_through(checkpoint, tmp_path):
    (tmp_path / "blob").write_bytes(b"cached")
    (checkpoint / "w").symlink_to(tmp_path / "blob")
    with open_saved(checkpoint, "w") as file:
        assert file.read() == b"cached"
    save_file(checkpoint / "w", b"new")
    assert (tmp_path / "blob").read_bytes() == b"cached"


@pytest.mark.parametrize(("name", "message"), [("gone", "No such file"), ("pipe", "not a file")])
def test_only_files_are_opened(checkpoint, name, message):
    os.mkfifo(checkpoint / "pipe")
    with pytest.raises(FormatError, match=f"{name}.*{message}"), open_saved(checkpoint, name):
        pass


@pytest.mark.parametrize("link", [MARKER, f"{MARKER}/a", f"{MARKER}/layer", "escape"])
def test_a_strangers_marker_cannot_reach_outside(checkpoint, tmp_path, link):
    outside = tmp_path / "outside"
    save_files(outside, {"w": b"private"})
    if link != MARKER:
        save_files(checkpoint / MARKER, {"escape/w": b"planted"})
    (checkpoint / link).symlink_to(outside)
    with pytest.raises(FormatError):
        loaded(checkpoint)
    with pytest.raises(FormatError):
        save_files(checkpoint, NEW)
    assert on_disk(outside) == {"w": b"private"}
