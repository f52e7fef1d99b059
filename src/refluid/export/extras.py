"""The libraries that only exporting needs."""

from importlib.util import find_spec

from refluid.errors import Unsupported


def require_installed(*packages: str) -> None:
    if missing := [name for name in packages if find_spec(name) is None]:
        raise Unsupported(f"this needs {' and '.join(missing)}: pip install {' '.join(missing)}")
