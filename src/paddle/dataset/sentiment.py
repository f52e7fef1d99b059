"""NLTK's 2,000 film reviews. A sample is (word ids, label), where 0 is negative and 1 positive."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from paddle import _src
from paddle._src.dataset.archives import zip_files
from paddle._src.dataset.text import lines
from paddle.dataset import common

__all__ = ["get_word_dict", "test", "train"]

URL = "https://corpora.bj.bcebos.com/movie_reviews%2Fmovie_reviews.zip"
MD5 = "155de2b77c6834dd8eea7cbe88e93acb"

NUM_TRAINING_INSTANCES = 1600
NUM_TOTAL_INSTANCES = 2000

Sample = tuple[list[int], int]

_REVIEW = re.compile(r"movie_reviews/(neg|pos)/.*\.txt")
_WORD_OR_PUNCTUATION = re.compile(r"\w+|[^\w\s]+")


def train() -> Iterator[Sample]:
    """The first 1,600 samples. This function is itself the reader."""
    return reader_creator(load_sentiment_data()[:NUM_TRAINING_INSTANCES])


def test() -> Iterator[Sample]:
    """The other 400 samples. This function is itself the reader."""
    return reader_creator(load_sentiment_data()[NUM_TRAINING_INSTANCES:])


def get_word_dict() -> list[tuple[str, int]]:
    """A list of (word, id), the commonest word first."""
    return list(_word_ids(_reviews()).items())


def fetch() -> str:
    """Download the archive."""
    return common.download(URL, "corpora", MD5, "movie_reviews.zip")


def convert(path: str) -> None:
    """Write the samples into a folder, for `reader.creator.recordio`."""
    common.convert(path, train, 1000, "sentiment_train")
    common.convert(path, test, 1000, "sentiment_test")


download_data_if_not_yet = fetch


def sort_files() -> list[str]:
    """The reviews' file names, negative and positive in turn."""
    return _alternate(_reviews())


def load_sentiment_data() -> list[Sample]:
    """All samples, in the order of `sort_files`."""
    reviews = _reviews()
    ids = _word_ids(reviews)
    return [
        ([ids[word] for word in reviews[name]], int(name.startswith("pos/")))
        for name in _alternate(reviews)
    ]


def reader_creator(data: Iterable[Sample]) -> Iterator[Sample]:
    """Iterate over loaded samples."""
    return ((sample[0], sample[1]) for sample in data)


def _reviews() -> dict[str, list[str]]:
    files = zip_files(fetch(), _REVIEW.fullmatch, "movie_reviews/neg or movie_reviews/pos")
    texts = {name: " ".join(lines(content, name)) for name, content in files.items()}
    return {
        name.removeprefix("movie_reviews/"): _WORD_OR_PUNCTUATION.findall(text.lower())
        for name, text in texts.items()
    }


def _word_ids(reviews: dict[str, list[str]]) -> dict[str, int]:
    counts = Counter(itertools.chain.from_iterable(reviews.values()))
    return {word: index for index, (word, _) in enumerate(counts.most_common())}


def _alternate(names: Iterable[str]) -> list[str]:
    folders = ([name for name in names if name.startswith(kind)] for kind in ("neg/", "pos/"))
    return [name for pair in zip(*folders) for name in pair]


__getattr__ = _src.module_getattr(__name__)
