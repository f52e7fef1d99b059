"""Loading and cropping pictures. They are arrays [height, width, 3] in B, G, R order, or grey."""

import io
import os
import pickle
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike

from paddle._src.dataset.archives import tar_files
from paddle._src.dataset.resize import resize_cubic
from paddle._src.reader.batch import batch
from refluid.errors import FormatError
from refluid.formats.folder import save_file
from refluid.formats.paths import StrPath, path_inside

__all__ = [
    "batch_images_from_tar",
    "center_crop",
    "left_right_flip",
    "load_and_transform",
    "load_image",
    "load_image_bytes",
    "random_crop",
    "resize_short",
    "simple_transform",
    "to_chw",
]


def load_image(file: StrPath, is_color: bool = True) -> np.ndarray:
    """Read a picture file as uint8, turned upright by its EXIF orientation."""
    with open(file, "rb") as opened:
        return _decode(opened, is_color, str(file))


def load_image_bytes(bytes: bytes, is_color: bool = True) -> np.ndarray:
    """Like `load_image`, for a file's content."""
    return _decode(io.BytesIO(bytes), is_color, "the given bytes")


def _decode(file: IO[bytes], is_color: bool, source: str) -> np.ndarray:
    from PIL import Image, ImageOps

    try:
        with Image.open(file) as stored:
            if not is_color:
                stored.draft("L", None)  # A JPEG's own luminance plane, which OpenCV takes too.
            picture = ImageOps.exif_transpose(stored)
    except (OSError, Image.DecompressionBombError) as error:
        raise FormatError(f"Cannot read a picture from {source}: {error}") from error
    if picture.mode.startswith("I;16"):
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if is_color:
        return np.array(Image.merge("RGB", picture.convert("RGB").split()[::-1]))
    return np.array(picture.convert("L"))


def resize_short(im: np.ndarray, size: int) -> np.ndarray:
    """Scale a picture so that its shorter side is `size`."""
    height, width = im.shape[:2]
    shorter = min(height, width)
    if size < 1 or shorter < 1:
        raise ValueError(f"Cannot resize a picture of {height} x {width} to {size}")
    resized = resize_cubic(im, size * height // shorter, size * width // shorter)
    # OpenCV drops the axis of a single channel.
    return resized[:, :, 0] if resized.shape[2:] == (1,) else resized


def to_chw(im: np.ndarray, order: tuple[int, ...] = (2, 0, 1)) -> np.ndarray:
    """Put the channels first."""
    return im.transpose(order)


def center_crop(im: np.ndarray, size: int, is_color: bool = True) -> np.ndarray:
    """Cut a square from the middle. The array's own shape tells colour from grey."""
    top, left = (room // 2 for room in _room_around(im, size))
    return im[top : top + size, left : left + size]


def random_crop(im: np.ndarray, size: int, is_color: bool = True) -> np.ndarray:
    """Cut a square from a place that `np.random` picks."""
    top, left = (np.random.randint(room + 1) for room in _room_around(im, size))
    return im[top : top + size, left : left + size]


def _room_around(im: np.ndarray, size: int) -> tuple[int, int]:
    height, width = im.shape[:2]
    if not 0 < size <= min(height, width):
        raise ValueError(f"Cannot crop {size} x {size} from a picture of {height} x {width}")
    return height - size, width - size


def left_right_flip(im: np.ndarray, is_color: bool = True) -> np.ndarray:
    """Mirror a picture."""
    return im[:, ::-1]


def simple_transform(
    im: np.ndarray,
    resize_size: int,
    crop_size: int,
    is_train: bool,
    is_color: bool = True,
    mean: ArrayLike | None = None,
) -> np.ndarray:
    """Resize, crop, put the channels first and subtract `mean`, giving float32.

    Training crops at random and mirrors half the time. `mean` is per channel or per value.
    """
    picture = resize_short(im, resize_size)
    picture = (random_crop if is_train else center_crop)(picture, crop_size)
    if is_train and np.random.randint(2) == 0:
        picture = left_right_flip(picture)
    planes = (to_chw(picture) if picture.ndim == 3 else picture).astype(np.float32)
    if mean is not None:
        offsets = np.asarray(mean, np.float32)
        planes -= offsets[:, None, None] if offsets.ndim == 1 and is_color else offsets
    return planes


def load_and_transform(
    filename: StrPath,
    resize_size: int,
    crop_size: int,
    is_train: bool,
    is_color: bool = True,
    mean: ArrayLike | None = None,
) -> np.ndarray:
    """`load_image`, then `simple_transform`."""
    picture = load_image(filename, is_color)
    return simple_transform(picture, resize_size, crop_size, is_train, is_color, mean)


def batch_images_from_tar(
    data_file: StrPath, dataset_name: str, img2label: dict[str, Any], num_per_batch: int = 1024
) -> str:
    """Pickle an archive's labelled files as `{"label": [...], "data": [...]}` batches beside it.

    Returns the path of a text file that lists the batches. If it exists, nothing is done.
    """
    folder = Path(f"{os.fspath(data_file)}_batch")
    listing = path_inside(folder, f"{dataset_name}.txt")
    if not listing.exists():
        labels = {name.removeprefix("./"): label for name, label in img2label.items()}
        pictures = tar_files(data_file, labels.__contains__, "any file that img2label names")
        paths = []
        for index, group in enumerate(batch(lambda: pictures, num_per_batch)()):
            names, contents = zip(*group)
            stored = {"label": [labels[name] for name in names], "data": list(contents)}
            paths.append(path_inside(folder, f"{dataset_name}/batch_{index}").absolute())
            save_file(paths[-1], pickle.dumps(stored, protocol=2))
        save_file(listing, b"".join(bytes(path) + b"\n" for path in paths))
    return str(listing)
