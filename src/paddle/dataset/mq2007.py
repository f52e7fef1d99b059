"""LETOR's MQ2007, for learning to rank: queries, each with documents of 46 features."""

import itertools
import random
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from paddle import _src
from paddle._src.dataset.archives import reading
from paddle._src.dataset.extras import optional
from paddle._src.dataset.text import records
from paddle.dataset import common
from refluid.errors import Unsupported

URL = (
    "http://www.bigdatalab.ac.cn/benchmark/upload/download_source/"
    "7b6dbbe2-842c-11e4-a536-bcaec51b9163_MQ2007.rar"
)
MD5 = "7be1640ae95c6408dab0ae7207bdc706"

_FEATURE_COUNT = 46

Samples = Iterator[tuple[Any, ...]]


class Query:
    """One document's features, and its relevance to one query."""

    def __init__(
        self,
        query_id: int = -1,
        relevance_score: int = -1,
        feature_vector: list[float] | None = None,
        description: str = "",
    ) -> None:
        self.query_id, self.relevance_score = query_id, relevance_score
        self.feature_vector = [] if feature_vector is None else feature_vector
        self.description = description

    def __str__(self) -> str:
        return " ".join(map(str, [self.relevance_score, self.query_id, *self.feature_vector]))


class QueryList:
    """The documents of one query."""

    def __init__(self, querylist: Iterable[Query] | None = None) -> None:
        self.querylist = list(querylist or [])
        ids = {document.query_id for document in self.querylist}
        if len(ids) > 1:
            raise ValueError(f"A QueryList holds one query, but these have the ids {sorted(ids)}")
        self.query_id = ids.pop() if ids else -1

    def __iter__(self) -> Iterator[Query]:
        return iter(self.querylist)

    def __len__(self) -> int:
        return len(self.querylist)

    def __getitem__(self, i: int) -> Query:
        return self.querylist[i]


def train(format: str = "pairwise", shuffle: bool = False, fill_missing: float = -1) -> Samples:
    """The training queries that have a relevant document. This function is itself the reader.

    `format` is "pairwise" (`gen_pair`), "listwise" (`gen_list`), or, for only the best document
    of each query, "pointwise" (`gen_point`) or "plain_txt" (`gen_plain_txt`).
    """
    return _samples("MQ2007/MQ2007/Fold1/train.txt", format, shuffle, fill_missing)


def test(format: str = "pairwise", shuffle: bool = False, fill_missing: float = -1) -> Samples:
    """Like `train`, for the test queries."""
    return _samples("MQ2007/MQ2007/Fold1/test.txt", format, shuffle, fill_missing)


def fetch() -> str:
    """Download the archive."""
    return common.download(URL, "MQ2007", MD5)


def gen_plain_txt(querylist: Iterable[Query]) -> Samples:
    """(query id, relevance, features) for each document, the most relevant first."""
    for document in _ranked(querylist):
        yield document.query_id, document.relevance_score, np.array(document.feature_vector)


def gen_point(querylist: Iterable[Query]) -> Samples:
    """(relevance, features) for each document, the most relevant first."""
    return (sample[1:] for sample in gen_plain_txt(querylist))


def gen_pair(querylist: Iterable[Query], partial_order: str = "full") -> Samples:
    """([1], better features, worse features) for each two documents of unequal relevance."""
    if partial_order != "full":
        raise Unsupported(f"partial_order={partial_order!r} is not offered, only 'full'")
    for better, worse in itertools.combinations(_ranked(querylist), 2):
        if better.relevance_score > worse.relevance_score:
            yield np.array([1]), np.array(better.feature_vector), np.array(worse.feature_vector)


def gen_list(querylist: Iterable[Query]) -> Samples:
    """One sample of (relevances [n, 1], features [n, 46]), the most relevant first."""
    documents = _ranked(querylist)
    yield (
        np.array([[document.relevance_score] for document in documents]),
        np.array([document.feature_vector for document in documents]),
    )


def query_filter(querylists: Iterable[QueryList]) -> list[QueryList]:
    """Keep the queries that have a relevant document."""
    return [query for query in querylists if sum(item.relevance_score for item in query)]


def load_from_text(
    filepath: str, shuffle: bool = False, fill_missing: float = -1
) -> list[QueryList]:
    """The queries in a file of the data set, with `fill_missing` for the features it omits."""
    documents = records(_read(filepath), filepath, lambda line: _parse(line, fill_missing))
    groups = itertools.groupby(filter(None, documents), lambda document: document.query_id)
    queries = [QueryList(group) for _, group in groups]
    if shuffle:
        random.shuffle(queries)
    return queries


def _samples(name: str, format: str, shuffle: bool, fill_missing: float) -> Samples:
    formats: dict[str, Callable[[QueryList], Samples]] = {
        "pairwise": gen_pair,
        "listwise": gen_list,
        "pointwise": gen_point,
        "plain_txt": gen_plain_txt,
    }
    if format not in formats:
        raise ValueError(f"format must be one of {list(formats)}, not {format!r}")
    for query in query_filter(load_from_text(name, shuffle, fill_missing)):
        yield from itertools.islice(formats[format](query), None if format == "pairwise" else 1)


def _ranked(documents: Iterable[Query]) -> list[Query]:
    return sorted(QueryList(documents), key=lambda document: -document.relevance_score)


def _read(name: str) -> bytes:
    unpacked = Path(common.DATA_HOME, "MQ2007", name)
    if unpacked.is_file():
        return unpacked.read_bytes()
    rarfile = optional("rarfile", f"Unless you unpack it to {unpacked}, MQ2007's archive")
    path = fetch()
    with reading(path, rarfile.Error), rarfile.RarFile(path) as archive:
        try:
            return archive.read(name)
        except rarfile.RarCannotExec as error:
            raise RuntimeError(
                f"Install unrar or bsdtar, or unpack {path} so that {unpacked} exists"
            ) from error


def _parse(line: str, fill_missing: float) -> Query | None:
    """Read `relevance qid:id 1:value 2:value ... # description`."""
    data, _, description = line.partition("#")
    if not data:
        return None
    relevance, query, *fields = data.split()
    features = [float(fill_missing)] * _FEATURE_COUNT
    for field in fields:
        number, _, value = field.partition(":")
        if not 1 <= int(number) <= _FEATURE_COUNT:
            raise ValueError(f"features are numbered 1 to {_FEATURE_COUNT}, not {number}")
        features[int(number) - 1] = float(value)
    return Query(int(query.removeprefix("qid:")), int(relevance), features, description.strip())


__getattr__ = _src.module_getattr(__name__)
