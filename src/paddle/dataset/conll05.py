"""The test part of CoNLL-2005, for semantic role labelling.

A sample is nine lists as long as its sentence: the word ids; the ids of the five words around
the verb, each repeated; the predicate's id, repeated; 1 for those five words and 0 elsewhere;
and the label ids.
"""

import gzip
import itertools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from paddle import _src
from paddle._src.dataset.archives import reading, tar_file
from paddle._src.dataset.text import lines, records, word_list
from paddle._src.reader.types import Reader
from paddle.dataset import common
from refluid.errors import FormatError

__all__ = ["get_dict", "get_embedding", "test"]

_URL_PREFIX = "http://paddlemodels.bj.bcebos.com/conll05st"
DATA_URL, DATA_MD5 = f"{_URL_PREFIX}/conll05st-tests.tar.gz", "387719152ae52d60422c016e92a742fc"
WORDDICT_URL, WORDDICT_MD5 = f"{_URL_PREFIX}%2FwordDict.txt", "ea7fb7d4c75cc6254716f0177a506baa"
VERBDICT_URL, VERBDICT_MD5 = f"{_URL_PREFIX}%2FverbDict.txt", "0d2977293bbb6cbefab5b0f97db1e77c"
TRGDICT_URL, TRGDICT_MD5 = f"{_URL_PREFIX}%2FtargetDict.txt", "d8c7f03ceb5fc2e5a0fa7503a4353751"
EMB_URL, EMB_MD5 = f"{_URL_PREFIX}%2Femb", "bf436eb0faa1f6f9103017f8be57cdb7"

UNK_IDX = 0


def test() -> Reader:
    """One sample for each predicate of each Wall Street Journal sentence."""
    corpus = corpus_reader(
        common.download(DATA_URL, "conll05st", DATA_MD5),
        "conll05st-release/test.wsj/words/test.wsj.words.gz",
        "conll05st-release/test.wsj/props/test.wsj.props.gz",
    )
    return reader_creator(corpus, *get_dict())


def get_dict() -> tuple[dict[str, int], dict[str, int], dict[str, int]]:
    """The ids of words, of predicates and of labels."""
    words, predicates, labels = _dictionary_files()
    return load_dict(words), load_dict(predicates), load_label_dict(labels)


def get_embedding() -> str:
    """The path of trained word vectors: 16 bytes of header, then 32 float32 a word."""
    return common.download(EMB_URL, "conll05st", EMB_MD5)


def fetch() -> None:
    """Download the corpus, its dictionaries and the word vectors."""
    common.download(DATA_URL, "conll05st", DATA_MD5)
    _dictionary_files()
    get_embedding()


def convert(path: str) -> None:
    """Write files for `reader.creator.recordio`, under the misspelt names that v2 gave them."""
    common.convert(path, test(), 1000, "conl105_train")
    common.convert(path, test(), 1000, "conl105_test")


def _dictionary_files() -> list[str]:
    sources = (WORDDICT_URL, WORDDICT_MD5), (VERBDICT_URL, VERBDICT_MD5), (TRGDICT_URL, TRGDICT_MD5)
    return [common.download(url, "conll05st", md5) for url, md5 in sources]


def load_dict(filename: str) -> dict[str, int]:
    """Give each word in a file the number of its line, from 0."""
    words = word_list(Path(filename).read_bytes(), filename)
    if not words:
        raise FormatError(f"{filename} is empty")
    return {word: index for index, word in enumerate(words)}


def load_label_dict(filename: str) -> dict[str, int]:
    """Number `B-x` and `I-x` for each role in a file, in alphabetical order, and then `O`."""
    listed = list(records(Path(filename).read_bytes(), filename, str))
    if not listed:
        raise FormatError(f"{filename} is empty")
    roles = {label[2:] for label in listed if label.startswith(("B-", "I-"))}
    labels = [f"{part}-{role}" for role in sorted(roles) for part in "BI"]
    return {label: index for index, label in enumerate([*labels, "O"])}


def corpus_reader(data_path: str, words_name: str, props_name: str) -> Reader:
    """Yield (words, predicate, labels) from two gzipped files in an archive."""

    def read(name: str) -> list[str]:
        with reading(data_path):
            return lines(gzip.decompress(tar_file(data_path, name)), name)

    def propositions() -> Iterator[tuple[list[str], str, list[str]]]:
        words, props = read(words_name), read(props_name)
        if len(words) != len(props):
            raise FormatError(f"{words_name} and {props_name} have different numbers of lines")
        rows = ([word.strip(), *fields.split()] for word, fields in zip(words, props))
        for is_sentence, sentence in itertools.groupby(rows, lambda row: len(row) > 1):
            if is_sentence:
                yield from _propositions_in(list(sentence))

    return propositions


def _propositions_in(rows: list[list[str]]) -> Iterator[tuple[list[str], str, list[str]]]:
    """A row holds a word, its predicate or `-`, and a column of roles for each predicate."""
    words = [row[0] for row in rows]
    predicates = [row[1] for row in rows if row[1] != "-"]
    if any(len(row) != 2 + len(predicates) for row in rows):
        raise FormatError(f"The sentence {' '.join(words)!r} needs one column for each predicate")
    for column, predicate in enumerate(predicates, start=2):
        yield list(words), predicate, list(_labels(row[column] for row in rows))


def _labels(brackets: Iterable[str]) -> Iterator[str]:
    """Turn `(A0*`, `*)`, `*` into `B-A0`, `I-A0`, `O`."""
    role = None
    for token in brackets:
        if token.startswith("("):
            role = token[1:].partition("*")[0]
            yield f"B-{role}"
        elif token == "*" or (role and token == "*)"):
            yield f"I-{role}" if role else "O"
        else:
            raise FormatError(f"{token!r} does not open, continue or close a role")
        if token.endswith(")"):
            role = None


def reader_creator(
    corpus_reader: Reader,
    word_dict: Mapping[str, int] | None = None,
    predicate_dict: Mapping[str, int] | None = None,
    label_dict: Mapping[str, int] | None = None,
) -> Reader:
    """Turn what `corpus_reader` yields into samples."""
    if word_dict is None or predicate_dict is None or label_dict is None:
        raise ValueError("reader_creator needs all three dictionaries of get_dict()")

    def samples() -> Iterator[tuple[list[int | None], ...]]:
        for words, predicate, labels in corpus_reader():
            if "B-V" not in labels:
                raise FormatError(f"No word is marked as the verb in {' '.join(words)!r}")
            verb, length = labels.index("B-V"), len(words)
            padded = ["bos", "bos", *words, "eos", "eos"]
            ids: list[int | None] = [word_dict.get(word, UNK_IDX) for word in padded]
            yield (
                ids[2:-2],
                *([neighbor] * length for neighbor in ids[verb : verb + 5]),
                [predicate_dict.get(predicate)] * length,
                [int(abs(position - verb) <= 2) for position in range(length)],
                [label_dict.get(label) for label in labels],
            )

    return samples


__getattr__ = _src.module_getattr(__name__)
