"""PASCAL VOC 2012 segmentation. A sample is (uint8 [H, W, 3] in RGB, uint8 [H, W] of classes)."""

import io
from collections.abc import Iterator

import numpy as np

from paddle import _src
from paddle._src.dataset.archives import tar_index
from paddle._src.dataset.text import records
from paddle._src.reader.types import Reader
from paddle.dataset import common

__all__ = ["test", "train", "val"]

VOC_URL = "http://host.robots.ox.ac.uk/pascal/VOC/voc2012/VOCtrainval_11-May-2012.tar"
VOC_MD5 = "6cd6e144f989b92b3379bac3b3de84fd"
CACHE_DIR = "voc2012"

_ROOT = "VOCdevkit/VOC2012"
SET_FILE = _ROOT + "/ImageSets/Segmentation/{}.txt"
DATA_FILE = _ROOT + "/JPEGImages/{}.jpg"
LABEL_FILE = _ROOT + "/SegmentationClass/{}.png"


def train() -> Reader:
    """The official `trainval` list, which includes the samples of `test` and `val`."""
    return reader_creator(fetch(), "trainval")


def test() -> Reader:
    """The official `train` list."""
    return reader_creator(fetch(), "train")


def val() -> Reader:
    """The official `val` list."""
    return reader_creator(fetch(), "val")


def fetch() -> str:
    """Download the archive."""
    return common.download(VOC_URL, CACHE_DIR, VOC_MD5)


def reader_creator(filename: str, sub_name: str) -> Reader:
    """Read the pictures and masks that the list `sub_name` names."""
    from PIL import Image

    def samples() -> Iterator[tuple[np.ndarray, ...]]:
        listing = SET_FILE.format(sub_name)
        with tar_index(filename) as read:
            for name in records(read(listing), listing, str):
                files = read(DATA_FILE.format(name)), read(LABEL_FILE.format(name))
                yield tuple(np.array(Image.open(io.BytesIO(content))) for content in files)

    return samples


__getattr__ = _src.module_getattr(__name__)
