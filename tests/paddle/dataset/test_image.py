import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from paddle.dataset import image
from refluid.errors import FormatError
from stand_in_data import noise, picture, put, tar


def test_pictures_load_in_bgr_order_or_grey(tmp_path):
    rgba = noise(4, 5, 4)
    path = put(tmp_path / "a.png", picture(rgba))
    assert_array_equal(image.load_image(path), rgba[:, :, 2::-1], strict=True)
    grey = image.load_image_bytes(picture(rgba), is_color=False)
    assert_allclose(grey, rgba[:, :, :3] @ [0.299, 0.587, 0.114], atol=0.51)
    assert image.load_image_bytes(picture(np.uint16([[0x1234]]))).tolist() == [[[0x12] * 3]]


def test_a_picture_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert image.load_image_bytes(picture(noise(8, 16, 3), "JPEG", exif=exif)).shape == (16, 8, 3)


@pytest.mark.parametrize("content", [b"", picture(noise(40, 40, 3))[:900]], ids=["empty", "cut"])
def test_a_damaged_picture_is_named(tmp_path, content):
    with pytest.raises(FormatError, match=r"a\.png"):
        image.load_image(put(tmp_path / "a.png", content))


def test_resizing_gives_opencvs_values():
    assert image.resize_short(np.uint8([[0, 100, 255], [200, 50, 10]]), 4).tolist() == [
        [0, 1, 58, 158, 246, 255],
        [41, 51, 67, 118, 176, 211],
        [165, 133, 82, 52, 61, 66],
        [240, 183, 91, 12, 0, 0],
    ]
    stripes = (np.arange(35).reshape(5, 7, 1) * 67 % 256).astype(np.uint8)
    assert image.resize_short(stripes, 2).tolist() == [[14, 49], [157, 193]]


@pytest.mark.parametrize("seed", range(8))
def test_resizing_agrees_with_torchs_bicubic(seed):
    height, width, size = np.random.default_rng(seed).integers(1, 40, 3).tolist()
    pixels = noise(height, width, 3).astype(np.float32)
    resized = image.to_chw(image.resize_short(pixels, size))
    planes = torch.tensor(image.to_chw(pixels))[None]
    expected = torch.nn.functional.interpolate(planes, resized.shape[1:], mode="bicubic")[0]
    assert min(resized.shape[1:]) == size
    assert_allclose(resized, expected, atol=0.01)


def test_the_test_transform_crops_the_middle_and_subtracts_the_mean():
    pixels = noise(6, 9, 3)
    middle = pixels[1:5, 2:6].astype(np.float32)
    found = image.simple_transform(pixels, 6, 4, False, mean=[1, 2, 3])
    assert_array_equal(found, (middle - [1, 2, 3]).transpose(2, 0, 1))
    assert not image.simple_transform(pixels, 6, 4, False, mean=middle.transpose(2, 0, 1)).any()


@pytest.mark.parametrize("seed", range(6))
def test_the_training_transform_draws_top_left_and_flip(tmp_path, seed):
    pixels, draws = noise(6, 9), np.random.RandomState(seed)
    top, left, step = draws.randint(3), draws.randint(6), draws.randint(2) or -1
    np.random.seed(seed)
    found = image.load_and_transform(put(tmp_path / "a.png", picture(pixels)), 6, 4, True, False)
    expected = pixels[top : top + 4, left : left + 4][:, ::step]
    assert_array_equal(found, expected.astype(np.float32), strict=True)


def test_a_crop_must_fit():
    with pytest.raises(ValueError, match="7 x 7 from a picture of 6 x 9"):
        image.center_crop(noise(6, 9, 3), 7)


def test_batch_images_from_tar(tmp_path):
    archive = put(tmp_path / "all.tgz", tar({name: name for name in "abcd"}))
    listing = image.batch_images_from_tar(archive, "train", {"d": 3, "a": 0, "b": 1}, 2)
    paths = Path(listing).read_text().splitlines()
    assert [pickle.loads(Path(path).read_bytes()) for path in paths] == [
        {"label": [0, 1], "data": [b"a", b"b"]},
        {"label": [3], "data": [b"d"]},
    ]
