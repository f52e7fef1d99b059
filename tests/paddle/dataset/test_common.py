import hashlib
import json
import os
import pickle
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest

import stand_in_data
from paddle.dataset import common
from paddle.reader import creator
from refluid.errors import FormatError

CONTENT = bytes(range(256)) * 800
MD5 = hashlib.md5(CONTENT).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        reply = self.server.replies.pop(0)
        self.send_response(404 if reply == "missing" else 200)
        if reply != "unsized":
            self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        bodies = {"cut": CONTENT[:100_000], "wrong": CONTENT[::-1], "missing": b""}
        self.wfile.write(bodies.get(reply, CONTENT))

    def log_message(self, *args):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/set%2Ffile.bin"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("replies", [["whole"], ["unsized"], ["cut", "wrong", "whole"]])
def test_a_download_shows_progress_and_is_kept(server, home, capsys, replies):
    server.replies = [*replies, "never asked for"]
    paths = [common.download(server.url, "set", MD5) for _ in range(2)]
    assert paths == [str(home / "set" / "set%2Ffile.bin")] * 2
    assert Path(paths[0]).read_bytes() == CONTENT
    assert os.stat(paths[0]).st_mode == os.stat(stand_in_data.put(home / "plain", "")).st_mode
    assert server.replies == ["never asked for"]
    printed = capsys.readouterr()
    assert "kB" in printed.err
    assert not printed.out


@pytest.mark.parametrize("reply", ["cut", "wrong", "missing"])
def test_a_failed_download_leaves_nothing(server, home, reply):
    server.replies = [reply] * 3
    with pytest.raises(RuntimeError, match="3 attempts"):
        common.download(server.url, "set", MD5)
    assert os.listdir(home / "set") == []


def test_offline_the_error_says_which_file_goes_where(server, home):
    server.shutdown()
    server.server_close()
    with pytest.raises(RuntimeError) as caught:
        common.download(server.url, "set", MD5, "renamed.bin")
    assert server.url in str(caught.value)
    assert str(home / "set" / "renamed.bin") in str(caught.value)


def test_the_users_own_file_is_used_with_a_warning(server, home):
    path = stand_in_data.put(home / "set" / "set%2Ffile.bin", CONTENT)
    common.download(server.url, "set", MD5)
    Path(path).write_text("mine")
    with pytest.warns(UserWarning, match=f"not {MD5}"):
        assert common.download(server.url, "set", MD5) == path
    assert Path(path).read_text() == "mine"


def test_a_download_stays_in_its_folder(server):
    with pytest.raises(FormatError, match="leaves the folder"):
        common.download(server.url, "set", MD5, "../outside")


def test_fetch_all_asks_for_every_data_set(monkeypatch, tmp_path):
    folders, empty = set(), stand_in_data.put(tmp_path / "empty", "")
    monkeypatch.setattr(common, "download", lambda url, folder, *_: folders.add(folder) or empty)
    common.fetch_all()
    assert len(folders) == 13


@pytest.mark.parametrize(
    ("writing", "reading"),
    [({}, {}), ({}, {"loader": pickle.load}), ({"dumper": json.dump}, {"loader": json.load})],
)
def test_trainers_share_the_files_of_a_split(tmp_path, writing, reading):
    common.split(lambda: range(7), 2, str(tmp_path / "%02d.part"), **writing)
    shares = [common.cluster_files_reader(f"{tmp_path}/*.part", 2, n, **reading) for n in (0, 1)]
    assert [list(share()) for share in shares] == [[0, 1, 4, 5], [2, 3, 6]]


def test_a_share_of_nothing_is_an_error(tmp_path):
    with pytest.raises(ValueError, match="trainer_id"):
        common.cluster_files_reader("*", 2, 2)
    with pytest.raises(FileNotFoundError, match="No file matches"):
        next(common.cluster_files_reader(f"{tmp_path}/*", 2, 0)())


def test_converted_samples_can_be_read_back(tmp_path):
    common.convert(str(tmp_path), lambda: [(np.float32([n, 1]), n) for n in range(5)], 2, "set")
    assert sorted(os.listdir(tmp_path)) == ["set-00000", "set-00001", "set-00002"]
    samples = list(creator.recordio(f"{tmp_path}/set-*")())
    assert [(x.tolist(), n) for x, n in samples] == [([n, 1], n) for n in range(5)]
