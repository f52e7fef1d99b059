"""Numbered checkpoints in a folder, each of which appears whole or not at all."""

import json
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from refluid.errors import FormatError
from refluid.formats.folder import save_file

VARIABLES_FILE = "_paddle_fleet_param__"
_STATUS_FILE = "fleet_train_status"
_PREFIX = "__paddle_fleet_checkpoint__."


@dataclass(init=False)
class TrainStatus:
    """The last epoch that was finished."""

    _epoch_no: int

    def __init__(self, epoch_no: int = -1) -> None:
        self._epoch_no = epoch_no

    def next(self) -> int:
        return self._epoch_no + 1


def check_points(root: Path) -> list[Path]:
    """The oldest first."""
    found = (path for path in root.glob(f"{_PREFIX}*") if path.suffix[1:].isdecimal())
    return sorted((path for path in found if f"{path.stem}." == _PREFIX), key=_number)


def add_check_point(root: Path, status: TrainStatus, save: Callable[[str], None]) -> None:
    """`save` writes the variables into the folder that it is given."""
    root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=root) as stage:
        folder = Path(stage, "check_point")
        save(str(folder))
        save_file(folder / _STATUS_FILE, json.dumps({"epoch_no": int(status._epoch_no)}).encode())
        while True:
            target = root / f"{_PREFIX}{max(map(_number, check_points(root)), default=-1) + 1}"
            try:
                folder.rename(target)
                return
            except OSError:
                # Another worker may have just taken the number.
                if not target.exists():
                    raise


def remove_old_check_points(root: Path, kept: int) -> None:
    for folder in check_points(root)[: -max(kept, 1)]:
        # Several workers may be doing this at once.
        shutil.rmtree(folder, ignore_errors=True)


def status_of(folder: Path) -> TrainStatus:
    path = folder / _STATUS_FILE
    try:
        return TrainStatus(int(json.loads(path.read_bytes())["epoch_no"]))
    except (KeyError, TypeError, ValueError):
        raise FormatError(f"{path} is damaged: it does not give an epoch_no") from None


def _number(folder: Path) -> int:
    return int(folder.suffix[1:])
