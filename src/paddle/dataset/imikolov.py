"""The Penn Treebank's sentences, as n-grams or as pairs of sequences."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any

from paddle import _src
from paddle._src.compat import to_text
from paddle._src.dataset.archives import tar_file
from paddle._src.dataset.text import WordIds, frequent_words, lines
from paddle._src.reader.types import Reader
from paddle.dataset import common

__all__ = ["build_dict", "test", "train"]

URL = "https://dataset.bj.bcebos.com/imikolov%2Fsimple-examples.tgz"
MD5 = "30177ea32e27c525793142b6bf2c8e2d"

_TRAIN_FILE = "./simple-examples/data/ptb.train.txt"
_TEST_FILE = "./simple-examples/data/ptb.valid.txt"


class DataType:
    """The form of a sample.

    NGRAM is a tuple of `n` successive word ids. SEQ is (`<s>` + sentence, sentence + `<e>`),
    leaving out those longer than `n` if `n` is positive.
    """

    NGRAM = 1
    SEQ = 2


def train(word_idx: Mapping[Any, int], n: int, data_type: int = DataType.NGRAM) -> Reader:
    """Samples of the training sentences."""
    return reader_creator(_TRAIN_FILE, word_idx, n, data_type)


def test(word_idx: Mapping[Any, int], n: int, data_type: int = DataType.NGRAM) -> Reader:
    """Samples of the validation sentences."""
    return reader_creator(_TEST_FILE, word_idx, n, data_type)


def build_dict(min_word_freq: int = 50) -> WordIds:
    """The ids of the words used more than `min_word_freq` times."""
    counts = word_count(_sentences(_TRAIN_FILE) + _sentences(_TEST_FILE))
    return frequent_words(counts, min_word_freq)


def fetch() -> str:
    """Download the archive."""
    return common.download(URL, "imikolov", MD5)


def convert(path: str) -> None:
    """Write the samples into a folder, for `reader.creator.recordio`."""
    words = build_dict()
    common.convert(path, train(words, 5), 1000, "imikolov_train")
    common.convert(path, test(words, 5), 1000, "imikolov_test")


def word_count(
    f: Iterable[str | bytes], word_freq: MutableMapping[str, int] | None = None
) -> MutableMapping[str, int]:
    """Add the words of each line, and one `<s>` and `<e>` for it, to the counts."""
    counts = Counter() if word_freq is None else word_freq
    for line in f:
        for word in [*to_text(line).split(), "<s>", "<e>"]:
            counts[word] = counts.get(word, 0) + 1
    return counts


def reader_creator(filename: str, word_idx: Mapping[Any, int], n: int, data_type: int) -> Reader:
    """Samples of one file in the archive."""
    if data_type not in (DataType.NGRAM, DataType.SEQ):
        raise ValueError(f"data_type must be DataType.NGRAM or DataType.SEQ, not {data_type!r}")
    if data_type == DataType.NGRAM and n < 0:
        raise ValueError(f"An n-gram cannot have {n} words")

    def samples() -> Iterator[tuple[Any, ...]]:
        ids = WordIds(word_idx)
        unknown = ids["<unk>"]
        for sentence in _sentences(filename):
            words = [ids.get(word, unknown) for word in ["<s>", *sentence.split(), "<e>"]]
            if data_type == DataType.NGRAM:
                yield from (tuple(words[start : start + n]) for start in range(len(words) - n + 1))
            elif n <= 0 or len(words) - 1 <= n:
                yield words[:-1], words[1:]

    return samples


def _sentences(name: str) -> list[str]:
    return lines(tar_file(fetch(), name), name)


__getattr__ = _src.module_getattr(__name__)
