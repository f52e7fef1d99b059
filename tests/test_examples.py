"""Each example learns a task so easy that a moment of training solves it."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from stand_in_data import idx, noise, put

EXAMPLES = Path(__file__).parents[1] / "examples"
RANDOM = np.random.default_rng(0)


@pytest.fixture
def accuracy(tmp_path, monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return float(re.findall(r"accuracy on .*: ([\d.]+)%", capsys.readouterr().out)[-1])

    return run


def as_windows_saves(lines):
    return "\ufeff" + " \r\n\r\n".join(lines) + "\r\n"


def words(count, length):
    return ["".join(letters) for letters in RANDOM.choice([*"abcd"], (count, length))]


def test_tagger(accuracy, tmp_path):
    lines = (" ".join(f"{each}/{each.upper()}" for each in word) for word in words(300, 5))
    assert accuracy("tagger.py", put(tmp_path / "corpus", as_windows_saves(lines))) > 95


def test_the_tagger_names_a_bad_line(accuracy, tmp_path):
    with pytest.raises(SystemExit, match="corpus, line 3: 'b' is not word/tag"):
        accuracy("tagger.py", put(tmp_path / "corpus", "a/A\n\na/A b\n"))


def test_pronouncer(accuracy, tmp_path):
    lines = (f"{word} {' '.join(word.upper())}" for word in words(600, 4))
    dictionary = put(tmp_path / "dictionary", as_windows_saves(lines))
    assert accuracy("pronouncer.py", dictionary, "--epochs", 30) > 80


def test_image_classifier(accuracy, tmp_path):
    labels = noise(256) % 3
    for part in ("train", "t10k"):
        put(tmp_path / f"{part}-images-idx3-ubyte.gz", idx(noise(3, 28, 28)[labels]))
        put(tmp_path / f"{part}-labels-idx1-ubyte.gz", idx(labels))
    assert accuracy("image_classifier.py", tmp_path, "--epochs", 15) > 95


def test_sentiment_v2(accuracy, tmp_path):
    files = [
        put(tmp_path / verdict, as_windows_saves(f"{word} {verdict}" for word in words(200, 6)))
        for verdict in ("no", "yes")
    ]
    assert accuracy("sentiment_v2.py", "--reviews", *files) > 95


def test_syllables_dygraph(accuracy, tmp_path):
    lines = (f"{word} {' '.join(word.upper()).replace('A', 'AH0')}" for word in words(600, 5))
    dictionary = put(tmp_path / "dictionary", as_windows_saves(lines))
    assert accuracy("syllables_dygraph.py", dictionary, "--epochs", 20) > 95
