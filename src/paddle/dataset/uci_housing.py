"""Boston house prices. A sample is (13 scaled features, [price]), both float64."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from paddle import _src
from paddle._src.dataset.archives import tar_files
from paddle._src.dataset.text import records
from paddle._src.reader.types import Reader
from paddle.dataset import common
from refluid.errors import FormatError
from refluid.formats.folder import save_files

__all__ = ["test", "train"]

URL = "http://paddlemodels.bj.bcebos.com/uci_housing/housing.data"
MD5 = "d4accdce7a25600298819f8e28e8d593"
URL_V2_MODEL = "https://github.com/PaddlePaddle/book/raw/develop/01.fit_a_line/fit_a_line.tar"
MD5_V2_MODEL = "52fc3da8ef3937822fcdd87ee05c0c9b"
FLUID_URL_MODEL = (
    "https://github.com/PaddlePaddle/book/raw/develop/01.fit_a_line/fluid/fit_a_line.fluid.tar"
)
FLUID_MD5_MODEL = "6e6dd637ccd5993961f68bfbde46090b"

feature_names = "CRIM ZN INDUS CHAS NOX RM AGE DIS RAD TAX PTRATIO B LSTAT".split()  # noqa: SIM905

UCI_TRAIN_DATA: np.ndarray | None = None
UCI_TEST_DATA: np.ndarray | None = None


def train() -> Reader:
    """The first 404 samples."""
    return _reader_of(_tables()[0])


def test() -> Reader:
    """The last 102 samples."""
    return _reader_of(_tables()[1])


def predict_reader() -> tuple[np.ndarray]:
    """The features of the first test sample, as a sample without a label."""
    return (_tables()[1][0, :-1].copy(),)


def fetch() -> str:
    """Download the table."""
    return common.download(URL, "uci_housing", MD5)


def convert(path: str) -> None:
    """Write files for `reader.creator.recordio`, under the misspelt names that v2 gave them."""
    common.convert(path, train(), 1000, "uci_housing_train")
    common.convert(path, test(), 1000, "uci_houseing_test")


def model() -> Any:
    """The `paddle.v2` parameters of a trained linear model."""
    from paddle._src.v2.parameters import Parameters

    with open(common.download(URL_V2_MODEL, "fit_a_line.tar", MD5_V2_MODEL), "rb") as file:
        return Parameters.from_tar(file)


def fluid_model() -> str:
    """Unpack a trained inference model into a new temporary folder, and return that."""
    archive = common.download(
        FLUID_URL_MODEL, "uci_housing", FLUID_MD5_MODEL, "fit_a_line.fluid.tar"
    )
    files = dict(tar_files(archive, lambda name: True, "a model"))
    folder = tempfile.mkdtemp()
    save_files(folder, files)
    return folder


def load_data(filename: str, feature_num: int = 14, ratio: float = 0.8) -> None:
    """Read and scale the table for `train` and `test`, unless one is loaded already."""
    global UCI_TRAIN_DATA, UCI_TEST_DATA
    if UCI_TRAIN_DATA is not None and UCI_TEST_DATA is not None:
        return
    rows = records(Path(filename).read_bytes(), filename, lambda row: list(map(float, row.split())))
    numbers = [number for row in rows for number in row]
    if not numbers or len(numbers) % feature_num:
        raise FormatError(f"{filename} has {len(numbers)} numbers, not rows of {feature_num}")
    table = np.reshape(numbers, (-1, feature_num))
    features = table[:, :-1]
    spread = np.ptp(features, axis=0)
    features -= features.mean(axis=0)
    features /= np.where(spread == 0, 1, spread)
    UCI_TRAIN_DATA, UCI_TEST_DATA = np.split(table, [int(len(table) * ratio)])


def feature_range(maximums: np.ndarray, minimums: np.ndarray) -> None:
    """Draw each feature's range as a bar, in `image/ranges.png`."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 6))
    figure.subplots().bar(feature_names[: len(maximums)], maximums - minimums)
    common.must_mkdirs("image")
    figure.savefig("image/ranges.png", dpi=48)


def _tables() -> tuple[np.ndarray, np.ndarray]:
    if UCI_TRAIN_DATA is None or UCI_TEST_DATA is None:
        load_data(fetch())
    assert UCI_TRAIN_DATA is not None and UCI_TEST_DATA is not None
    return UCI_TRAIN_DATA, UCI_TEST_DATA


def _reader_of(table: np.ndarray) -> Reader:
    def samples() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for row in table.copy():
            yield row[:-1], row[-1:]

    return samples


__getattr__ = _src.module_getattr(__name__)
