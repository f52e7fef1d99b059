"""A script's demand for a range of releases."""

import re

from paddle._src.version import full_version
from refluid.errors import Unsupported


def require_version(min_version: str, max_version: str | None = None) -> None:
    """Raise unless 1.8.5, whose interface refluid offers, is in the range. Both ends count."""
    offered = _numbers(full_version)
    lowest = _numbers(min_version)
    highest = offered if max_version is None else _numbers(max_version)
    if not lowest <= offered <= highest:
        upper = "or later" if max_version is None else f"to {max_version}"
        raise Unsupported(
            f"this script needs PaddlePaddle {min_version} {upper}; refluid offers {full_version}"
        )


def _numbers(version: str) -> list[int]:
    if not isinstance(version, str):
        raise TypeError(f"a version is a string such as '1.8.0', not {version!r}")
    if not re.fullmatch(r"\d+(\.\d+){0,3}", version):
        raise ValueError(f"a version is one to four numbers such as '1.8.0', not {version!r}")
    return [*map(int, version.split(".")), 0, 0, 0][:4]
