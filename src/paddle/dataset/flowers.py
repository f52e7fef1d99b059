"""Oxford's 102 kinds of flower. By default a sample is (3 x 224 x 224 float32, flat; class)."""

import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from paddle import _src
from paddle._src.dataset.archives import reading, tar_files
from paddle._src.dataset.extras import optional
from paddle._src.reader.types import Reader
from paddle.dataset import common, image
from paddle.reader import map_readers, xmap_readers
from refluid.errors import FormatError

__all__ = ["test", "train", "valid"]

_URL_PREFIX = "http://paddlemodels.bj.bcebos.com/flowers/"
DATA_URL, DATA_MD5 = f"{_URL_PREFIX}102flowers.tgz", "52808999861908f626f3c1f4e79d11fa"
LABEL_URL, LABEL_MD5 = f"{_URL_PREFIX}imagelabels.mat", "e0620be6f572b9609742df49c70aed4d"
SETID_URL, SETID_MD5 = f"{_URL_PREFIX}setid.mat", "a5357ecc9cb78c4bef273ce3793fc85c"

# The official test part is the larger one, so Paddle trains on it.
TRAIN_FLAG, TEST_FLAG, VALID_FLAG = "tstid", "trnid", "valid"

Mapper = Callable[[tuple[bytes, int]], Any]


def default_mapper(is_train: bool, sample: tuple[bytes, int]) -> tuple[np.ndarray, int]:
    """Decode, scale to 256, crop to 224 and subtract ImageNet's mean from the B, G, R planes."""
    jpeg, label = sample
    pixels = image.load_image_bytes(jpeg)
    planes = image.simple_transform(pixels, 256, 224, is_train, mean=[103.94, 116.78, 123.68])
    return planes.ravel(), label


train_mapper = functools.partial(default_mapper, True)
test_mapper = functools.partial(default_mapper, False)


def train(
    mapper: Mapper = train_mapper,
    buffered_size: int = 1024,
    use_xmap: bool = True,
    cycle: bool = False,
) -> Reader:
    """The 6,149 training pictures, cropped and flipped at random."""
    return reader_creator(*fetch(), TRAIN_FLAG, mapper, buffered_size, use_xmap, cycle)


def test(
    mapper: Mapper = test_mapper,
    buffered_size: int = 1024,
    use_xmap: bool = True,
    cycle: bool = False,
) -> Reader:
    """The 1,020 test pictures."""
    return reader_creator(*fetch(), TEST_FLAG, mapper, buffered_size, use_xmap, cycle)


def valid(mapper: Mapper = test_mapper, buffered_size: int = 1024, use_xmap: bool = True) -> Reader:
    """The 1,020 validation pictures."""
    return reader_creator(*fetch(), VALID_FLAG, mapper, buffered_size, use_xmap)


def fetch() -> tuple[str, str, str]:
    """Download the pictures, their labels and the list of parts."""
    return (
        common.download(DATA_URL, "flowers", DATA_MD5),
        common.download(LABEL_URL, "flowers", LABEL_MD5),
        common.download(SETID_URL, "flowers", SETID_MD5),
    )


def reader_creator(
    data_file: str,
    label_file: str,
    setid_file: str,
    dataset_name: str,
    mapper: Mapper,
    buffered_size: int = 1024,
    use_xmap: bool = True,
    cycle: bool = False,
) -> Reader:
    """Yield `mapper((JPEG bytes, class))`: with `use_xmap`, from threads and in any order."""
    labels = dict(enumerate(_matlab_row(label_file, "labels"), start=1))
    numbers = _matlab_row(setid_file, dataset_name)
    if unlabeled := set(numbers) - set(labels):
        raise FormatError(f"{label_file} has no label for picture {min(unlabeled)}")
    classes = {f"jpg/image_{number:05d}.jpg": labels[number] - 1 for number in numbers}

    def pictures() -> Iterator[tuple[bytes, int]]:
        while True:
            for name, jpeg in tar_files(data_file, classes.__contains__, "the listed pictures"):
                yield jpeg, classes[name]
            if not cycle:
                return

    if use_xmap:
        return xmap_readers(mapper, pictures, min(4, os.cpu_count() or 1), buffered_size)
    return map_readers(mapper, pictures)


def _matlab_row(path: str, name: str) -> list[int]:
    matlab = optional("scipy.io.matlab", "The flowers data set")
    with open(path, "rb") as file, reading(path, matlab.MatReadError, ValueError, OSError):
        arrays = matlab.loadmat(file)
    if name not in arrays:
        raise FormatError(f"{path} does not contain the array {name!r}")
    return [int(number) for number in arrays[name].flat]


__getattr__ = _src.module_getattr(__name__)
