"""MNIST's handwritten digits. A sample is (784 float32 pixels from -1 to 1, digit)."""

import gzip
import math
from collections.abc import Iterator

import numpy as np

from paddle import _src
from paddle._src.dataset.archives import reading
from paddle._src.reader.types import Reader
from paddle.dataset import common
from refluid.errors import FormatError

__all__ = ["test", "train"]

URL_PREFIX = "https://dataset.bj.bcebos.com/mnist/"
TRAIN_IMAGE_URL = f"{URL_PREFIX}train-images-idx3-ubyte.gz"
TRAIN_IMAGE_MD5 = "f68b3c2dcbeaaa9fbdd348bbdeb94873"
TRAIN_LABEL_URL = f"{URL_PREFIX}train-labels-idx1-ubyte.gz"
TRAIN_LABEL_MD5 = "d53e105ee54ea40749a09fcbcd1e9432"
TEST_IMAGE_URL = f"{URL_PREFIX}t10k-images-idx3-ubyte.gz"
TEST_IMAGE_MD5 = "9fb629c4189551a2d022fa330f9573f3"
TEST_LABEL_URL = f"{URL_PREFIX}t10k-labels-idx1-ubyte.gz"
TEST_LABEL_MD5 = "ec29112dd5afa0611ce80d1b7f02629c"


def train() -> Reader:
    """The 60,000 training samples."""
    images = common.download(TRAIN_IMAGE_URL, "mnist", TRAIN_IMAGE_MD5)
    return reader_creator(images, common.download(TRAIN_LABEL_URL, "mnist", TRAIN_LABEL_MD5), 100)


def test() -> Reader:
    """The 10,000 test samples."""
    images = common.download(TEST_IMAGE_URL, "mnist", TEST_IMAGE_MD5)
    return reader_creator(images, common.download(TEST_LABEL_URL, "mnist", TEST_LABEL_MD5), 100)


def fetch() -> None:
    """Download the four files."""
    train()
    test()


def convert(path: str) -> None:
    """Write files for `reader.creator.recordio`, under the misspelt names that v2 gave them."""
    common.convert(path, train(), 1000, "minist_train")
    common.convert(path, test(), 1000, "minist_test")


def reader_creator(image_filename: str, label_filename: str, buffer_size: int) -> Reader:
    """Read a pair of gzipped IDX files, scaling `buffer_size` images at a time."""
    if buffer_size < 1:
        raise ValueError(f"buffer_size must be at least 1, not {buffer_size}")

    def samples() -> Iterator[tuple[np.ndarray, int]]:
        images = _read_idx(image_filename, rank=3)
        labels = _read_idx(label_filename, rank=1).tolist()
        if len(images) != len(labels):
            raise FormatError(
                f"{image_filename} has {len(images)} images, "
                f"but {label_filename} has {len(labels)} labels"
            )
        for start in range(0, len(labels), buffer_size):
            run = slice(start, start + buffer_size)
            pixels = images[run].astype(np.float32) / 255 * 2 - 1
            yield from zip(pixels.reshape(len(pixels), -1), labels[run])

    return samples


def _read_idx(path: str, rank: int) -> np.ndarray:
    with reading(path), gzip.open(path) as file:
        header, values = file.read(4 + 4 * rank), file.read()
    if len(header) < 4 + 4 * rank or header[:4] != bytes([0, 0, 8, rank]):
        raise FormatError(f"{path} is not an IDX file of bytes in {rank} dimensions")
    shape = np.frombuffer(header, ">u4", offset=4).tolist()
    if len(values) != math.prod(shape):
        raise FormatError(f"{path} declares the shape {shape}, but holds {len(values)} values")
    return np.frombuffer(values, np.uint8).reshape(shape)


__getattr__ = _src.module_getattr(__name__)
