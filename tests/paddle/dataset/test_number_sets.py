import gzip
import itertools
import os
import pickle
import random
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import stand_in_data
from paddle.dataset import cifar, flowers, mnist, mq2007, uci_housing, voc2012
from refluid.errors import FormatError, Unsupported
from stand_in_data import idx, noise, put, tar

pytestmark = pytest.mark.filterwarnings("ignore:Using .* MD5")


@pytest.mark.parametrize(("part", "seed"), [(mnist.train, 0), (mnist.test, 1)])
def test_mnist(home, part, seed):
    stand_in_data.mnist(home, count=130)
    images, labels = zip(*part()())
    assert (images[0].dtype, type(labels[0])) == (np.float32, int)
    assert_allclose(images, noise(130, 784, seed=seed) / 127.5 - 1, atol=2e-7)
    assert_array_equal(labels, noise(130, seed=seed) % 10)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (b"<html>", "is damaged"),
        (idx(noise(130))[:-20], "is damaged"),
        (idx(noise(130, 2)), "not an IDX file"),
        (idx(noise(129)), "has 129 labels"),
        (gzip.compress(b"\0\0\x08\x01\xff\xff\xff\xff"), "holds 0 values"),
    ],
    ids=["not gzip", "cut short", "wrong rank", "too few", "huge header"],
)
def test_mnist_names_a_damaged_file(home, labels, cause):
    stand_in_data.mnist(home)
    put(home / "mnist/train-labels-idx1-ubyte.gz", labels)
    with pytest.raises(FormatError, match=f"train-labels.*{cause}"):
        next(mnist.train()())


def test_cifar(home):
    stand_in_data.cifar(home)
    images, labels = zip(*cifar.train10()())
    assert labels == (0, 1, 4, 5)
    assert_array_equal(images[3], (noise(2, 3072, seed=4)[1] / 255).astype("f4"), strict=True)
    assert [label for _, label in itertools.islice(cifar.test10(cycle=True)(), 3)] == [2, 3, 2]
    assert [label for _, label in cifar.train100()()] == [50, 51]
    assert [label for _, label in cifar.test100()()] == [98, 99]


def test_cifar_runs_nothing_from_a_pickle(home, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    archive = put(home / "a.tgz", tar({"train": pickle.dumps(MakesFolder())}))
    with pytest.raises(FormatError, match="mkdir"):
        next(cifar.reader_creator(archive, "train")())
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (tar({"other": ""}), "does not contain"),
        (tar({"train": noise(99_999).tobytes()})[:50_000], "is damaged"),
        (tar({"train": pickle.dumps({"data": [1]})}), "not a batch"),
    ],
    ids=["no batch", "cut short", "no labels"],
)
def test_cifar_does_not_cycle_over_nothing(home, content, cause):
    with pytest.raises(FormatError, match=cause):
        next(cifar.reader_creator(put(home / "a.tgz", content), "train", cycle=True)())


@pytest.mark.parametrize(("start", "line_end"), [("", "\n"), ("\ufeff", "\r\n\r\n"), ("", "\r")])
def test_uci_housing(home, start, line_end):
    path = Path(stand_in_data.uci_housing(home))
    put(path, start + path.read_text().replace("\n", line_end))
    table = noise(10, 14) / 4
    scaled = ((table - table.mean(0)) / (table.max(0) - table.min(0)))[:, :13]
    for reader, rows in [(uci_housing.train(), slice(8)), (uci_housing.test(), slice(8, 10))]:
        features, prices = zip(*reader())
        assert_allclose(features, scaled[rows], strict=True)
        assert_array_equal(prices, table[rows, 13:])
    assert_allclose(uci_housing.predict_reader(), scaled[8:9])


@pytest.mark.parametrize(("text", "cause"), [("1 2\nCRIM ZN", "line 2"), ("1 2", "rows of 14")])
def test_uci_housing_refuses_other_tables(home, text, cause):
    put(home / "uci_housing/housing.data", text)
    with pytest.raises(FormatError, match=cause):
        uci_housing.train()


def test_the_housing_model_is_unpacked_inside_its_folder(home, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    archive = home / "uci_housing/fit_a_line.fluid.tar"
    put(archive, tar({"./__model__": "program"}, "w"))
    assert Path(uci_housing.fluid_model(), "__model__").read_text() == "program"
    put(archive, tar({"../escaped": "x"}, "w"))
    with pytest.raises(FormatError, match="leaves the folder"):
        uci_housing.fluid_model()
    assert not (tmp_path / "escaped").exists()


def test_feature_range_draws_a_chart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    uci_housing.feature_range(np.arange(13), np.zeros(13))
    assert (tmp_path / "image/ranges.png").read_bytes().startswith(b"\x89PNG")


def test_mq2007(home):
    stand_in_data.mq2007(home)
    assert [(y.tolist(), a[0], b[0]) for y, a, b in mq2007.train()] == [([1], 1, 0), ([1], 1, 2)]
    (scores, features), _ = mq2007.train(format="listwise")
    assert scores.tolist() == [[2], [0], [0]]
    assert_array_equal(features, np.repeat([[1.0], [0.0], [2.0]], 46, axis=1), strict=True)
    assert [(y, x[0]) for y, x in mq2007.train(format="pointwise")] == [(2, 1), (1, 4)]
    assert [sample[:2] for sample in mq2007.test(format="plain_txt")] == [(5, 1)]
    with pytest.raises(ValueError, match="format"):
        next(mq2007.train(format="pairs"))
    with pytest.raises(Unsupported, match="partial_order"):
        next(mq2007.gen_pair([], "neighbour"))


def test_mq2007_unpacked_by_the_user_needs_no_rarfile(home, monkeypatch):
    monkeypatch.setitem(sys.modules, "rarfile", None)
    with pytest.raises(ImportError, match="pip install rarfile"):
        next(mq2007.train())
    text = "# comment\n" + "".join(f"1 qid:{query} 2:0.5\n" for query in range(20))
    put(home / "MQ2007/MQ2007/MQ2007/Fold1/train.txt", text)
    random.seed(0)
    queries, _, features = zip(*mq2007.train("plain_txt", shuffle=True, fill_missing=7))
    assert sorted(queries) == list(range(20)) != list(queries)
    assert features[0].tolist() == [7, 0.5, *[7] * 44]


def test_flowers(home):
    stand_in_data.flowers(home)
    assert sorted(label for _, label in flowers.train()()) == [4, 76]
    ((pixels, label),) = flowers.valid()()
    assert (pixels.dtype, pixels.shape, label) == (np.float32, (150528,), 101)
    assert_allclose(pixels.reshape(3, -1).mean(1), [-103.94, -116.78, 150 - 123.68], atol=2)
    endless = flowers.test(lambda sample: sample[1], use_xmap=False, cycle=True)
    assert list(itertools.islice(endless(), 3)) == [0, 0, 0]


@pytest.mark.parametrize("content", ["", "<html>" * 50])
def test_flowers_names_a_damaged_label_file(home, content):
    stand_in_data.flowers(home)
    put(home / "flowers/imagelabels.mat", content)
    with pytest.raises(FormatError, match=r"imagelabels\.mat is damaged"):
        flowers.train()


def test_voc2012(home):
    stand_in_data.voc2012(home)
    for part, seeds in [(voc2012.train, [1, 0]), (voc2012.test, [0]), (voc2012.val, [1])]:
        pictures, masks = zip(*part()())
        assert_array_equal(masks, [noise(4, 6, seed=seed) for seed in seeds], strict=True)
        assert_allclose(pictures[0], np.full((4, 6, 3), (200, 0, 0)), atol=2)
