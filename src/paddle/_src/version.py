"""The PaddlePaddle release whose interface this package offers."""

full_version = "1.8.5"
major, minor, patch = full_version.split(".")
rc = "0"
istaged = True
commit = "8e1712a71057e3ca06a2927ceec51c18cb171fdc"
with_mkl = "ON"


def show() -> None:
    """Print the release number and its parts."""
    for name in ("full_version", "major", "minor", "patch", "rc"):
        print(f"{name}: {globals()[name]}")


def mkl() -> str:
    """How that release was built; it says nothing about refluid's kernels."""
    return with_mkl
