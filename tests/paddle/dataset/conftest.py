import pytest

from paddle._src.dataset import download as _download
from paddle.dataset import common, movielens, uci_housing


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty cache folder, from which only loopback addresses can be downloaded."""
    retrieve = _download.retrieve

    def retrieve_locally(url, path, md5sum):
        assert url.startswith("http://127.0.0.1:"), f"{path} has no stand-in"
        retrieve(url, path, md5sum)

    monkeypatch.setattr(_download, "retrieve", retrieve_locally)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(common, "DATA_HOME", str(tmp_path / "cache"))
    for table in ("UCI_TRAIN_DATA", "UCI_TEST_DATA"):
        monkeypatch.setattr(uci_housing, table, None)
    for table in ("MOVIE_INFO", "USER_INFO", "MOVIE_TITLE_DICT", "CATEGORIES_DICT"):
        monkeypatch.setattr(movielens, table, {})
    return tmp_path / "cache"
