"""IMDB's film reviews. A sample is (word ids, label), where 0 is positive and 1 negative."""

import itertools
import re
import string
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from paddle import _src
from paddle._src.dataset.archives import tar_files
from paddle._src.dataset.text import WordIds, frequent_words
from paddle._src.reader.types import Reader
from paddle.dataset import common

__all__ = ["build_dict", "test", "train"]

URL = "https://dataset.bj.bcebos.com/imdb%2FaclImdb_v1.tar.gz"
MD5 = "7c2ac02c03563afcf9b574c7e56c153a"

_PUNCTUATION = string.punctuation.encode()


def train(word_idx: Mapping[Any, int]) -> Reader:
    """The 25,000 training reviews, the positive ones first."""
    return reader_creator(_reviews_in("train/pos"), _reviews_in("train/neg"), word_idx)


def test(word_idx: Mapping[Any, int]) -> Reader:
    """The 25,000 test reviews, the positive ones first."""
    return reader_creator(_reviews_in("test/pos"), _reviews_in("test/neg"), word_idx)


def word_dict(cutoff: int = 150) -> WordIds:
    """The ids of the words that all labelled reviews use more than `cutoff` times."""
    return build_dict(_reviews_in("(train|test)/(pos|neg)"), cutoff)


def fetch() -> str:
    """Download the archive."""
    return common.download(URL, "imdb", MD5)


def convert(path: str) -> None:
    """Write the samples into a folder, for `reader.creator.recordio`."""
    words = word_dict()
    common.convert(path, train(words), 1000, "imdb_train")
    common.convert(path, test(words), 1000, "imdb_test")


def build_dict(pattern: re.Pattern[str], cutoff: int) -> WordIds:
    """Like `word_dict`, for the files whose names match `pattern`."""
    return frequent_words(Counter(itertools.chain.from_iterable(tokenize(pattern))), cutoff)


def tokenize(pattern: re.Pattern[str]) -> Iterator[list[bytes]]:
    """The lower-case words of each file whose name matches `pattern`, without punctuation."""
    for _, review in tar_files(fetch(), pattern.match, f"a file like {pattern.pattern}"):
        yield review.translate(None, _PUNCTUATION).lower().split()


def reader_creator(
    pos_pattern: re.Pattern[str], neg_pattern: re.Pattern[str], word_idx: Mapping[Any, int]
) -> Reader:
    """Load the reviews that match each pattern, and replay them from memory."""
    ids = WordIds(word_idx)
    unknown = ids["<unk>"]
    reviews = [
        ([ids.get(word, unknown) for word in words], label)
        for label, pattern in enumerate([pos_pattern, neg_pattern])
        for words in tokenize(pattern)
    ]

    def samples() -> Iterator[tuple[list[int], int]]:
        yield from reviews

    return samples


def _reviews_in(folder: str) -> re.Pattern[str]:
    return re.compile(rf"aclImdb/{folder}/.*\.txt$")


__getattr__ = _src.module_getattr(__name__)
