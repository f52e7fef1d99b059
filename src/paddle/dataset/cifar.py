"""CIFAR-10 and CIFAR-100. A sample is (3,072 float32 from 0 to 1 in planes R, G, B, class)."""

import io
from collections.abc import Iterator

import numpy as np

from paddle import _src
from paddle._src.compat import to_text
from paddle._src.dataset.archives import tar_files
from paddle._src.reader.types import Reader
from paddle.dataset import common
from refluid.errors import FormatError
from refluid.formats.unpickler import read_pickle

__all__ = ["test10", "test100", "train10", "train100"]

URL_PREFIX = "https://dataset.bj.bcebos.com/cifar/"
CIFAR10_URL = f"{URL_PREFIX}cifar-10-python.tar.gz"
CIFAR10_MD5 = "c58f30108f718f92721af3b95e74349a"
CIFAR100_URL = f"{URL_PREFIX}cifar-100-python.tar.gz"
CIFAR100_MD5 = "eb9058c3a382ffc7106e4002c42a8d85"


def train10(cycle: bool = False) -> Reader:
    """CIFAR-10's 50,000 training samples, repeated without end if `cycle`."""
    return reader_creator(_cifar10(), "data_batch", cycle)


def test10(cycle: bool = False) -> Reader:
    """CIFAR-10's 10,000 test samples, repeated without end if `cycle`."""
    return reader_creator(_cifar10(), "test_batch", cycle)


def train100() -> Reader:
    """CIFAR-100's 50,000 training samples."""
    return reader_creator(_cifar100(), "train")


def test100() -> Reader:
    """CIFAR-100's 10,000 test samples."""
    return reader_creator(_cifar100(), "test")


def fetch() -> None:
    """Download both archives."""
    _cifar10()
    _cifar100()


def convert(path: str) -> None:
    """Write the samples into a folder, for `reader.creator.recordio`."""
    common.convert(path, train100(), 1000, "cifar_train100")
    common.convert(path, test100(), 1000, "cifar_test100")
    common.convert(path, train10(), 1000, "cifar_train10")
    common.convert(path, test10(), 1000, "cifar_test10")


def reader_creator(filename: str, sub_name: str, cycle: bool = False) -> Reader:
    """Read the archive's pickled batches that have `sub_name` in their names."""

    def samples() -> Iterator[tuple[np.ndarray, int]]:
        while True:
            batches = tar_files(filename, lambda name: sub_name in name, f"a {sub_name} file")
            for name, content in batches:
                yield from _unpack(content, f"{name} in {filename}")
            if not cycle:
                return

    return samples


def _unpack(content: bytes, source: str) -> Iterator[tuple[np.ndarray, int]]:
    stored = read_pickle(io.BytesIO(content), source)
    fields = {to_text(key): stored[key] for key in stored} if isinstance(stored, dict) else {}
    images, labels = fields.get("data"), fields.get("labels", fields.get("fine_labels"))
    if images is None or labels is None or len(images) != len(labels):
        raise FormatError(f"{source} is not a batch with 'data' and as many 'labels'")
    for pixels, label in zip(images, labels):
        yield np.divide(pixels, 255, dtype=np.float32), int(label)


def _cifar10() -> str:
    return common.download(CIFAR10_URL, "cifar", CIFAR10_MD5)


def _cifar100() -> str:
    return common.download(CIFAR100_URL, "cifar", CIFAR100_MD5)


__getattr__ = _src.module_getattr(__name__)
