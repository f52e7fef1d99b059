"""A part of WMT14's French and English sentence pairs.

A sample is the ids of (`<s>` source `<e>`, `<s>` target, target `<e>`).
"""

import gzip
from collections.abc import Iterator
from typing import Any

from paddle import _src
from paddle._src.dataset.archives import tar_files
from paddle._src.dataset.text import sentence_pairs, word_list
from paddle._src.reader.types import Reader
from paddle.dataset import common

__all__ = ["get_dict", "test", "train"]

URL_TRAIN = "http://paddlemodels.bj.bcebos.com/wmt/wmt14.tgz"
MD5_TRAIN = "0791583d57d5beb693b9414c5b36798c"
URL_MODEL = "http://paddlemodels.bj.bcebos.com/wmt%2Fwmt14.tgz"
MD5_MODEL = "0cb4a5366189b6acba876491c8724fa3"
URL_V2_MODEL = "http://paddlepaddle.bj.bcebos.com/demo/wmt_14/wmt14_model.tar.gz"

START, END, UNK = "<s>", "<e>", "<unk>"
UNK_IDX = 2

_LONGEST_SENTENCE = 80


def train(dict_size: int) -> Reader:
    """The training pairs. Words past the first `dict_size` of a language become `<unk>`."""
    return reader_creator(_archive(), "train/train", dict_size)


def test(dict_size: int) -> Reader:
    """The test pairs."""
    return reader_creator(_archive(), "test/test", dict_size)


def gen(dict_size: int) -> Reader:
    """The pairs set aside for generating translations."""
    return reader_creator(_archive(), "gen/gen", dict_size)


def get_dict(dict_size: int, reverse: bool = True) -> tuple[dict[Any, Any], ...]:
    """The source and target dictionaries: id to word, or word to id without `reverse`."""
    both = _dictionaries(_archive(), dict_size)
    return tuple(dict(zip(ids.values(), ids)) for ids in both) if reverse else both


def fetch() -> None:
    """Download the sentences, and a model that `paddle.v2` trained on them."""
    _archive()
    common.download(URL_MODEL, "wmt14", MD5_MODEL)


def convert(path: str) -> None:
    """Write the samples into a folder, for `reader.creator.recordio`."""
    common.convert(path, train(30000), 1000, "wmt14_train")
    common.convert(path, test(30000), 1000, "wmt14_test")


def model() -> Any:
    """The `paddle.v2` parameters of a trained translator."""
    from paddle._src.v2.parameters import Parameters

    with gzip.open(common.download(URL_V2_MODEL, "wmt14", MD5_MODEL)) as file:
        return Parameters.from_tar(file)


def reader_creator(tar_file: str, file_name: str, dict_size: int) -> Reader:
    """Read the archive's files that end in `file_name`, leaving out the longest sentences."""

    def samples() -> Iterator[tuple[list[int], list[int], list[int]]]:
        source_ids, target_ids = _dictionaries(tar_file, dict_size)
        for name, content in _files_ending(tar_file, file_name):
            for source_words, target_words in sentence_pairs(content, name):
                source = [source_ids.get(word, UNK_IDX) for word in [START, *source_words, END]]
                target = [target_ids.get(word, UNK_IDX) for word in [START, *target_words, END]]
                if max(len(source), len(target_words)) <= _LONGEST_SENTENCE:
                    yield source, target[:-1], target[1:]

    return samples


def _dictionaries(archive: str, size: int) -> tuple[dict[str, int], dict[str, int]]:
    if size <= UNK_IDX:
        raise ValueError(f"dict_size must be at least 3, for the three marks, not {size}")

    def read(ending: str) -> dict[str, int]:
        name, content = next(_files_ending(archive, ending))
        return {word: index for index, word in enumerate(word_list(content, name, size))}

    return read("src.dict"), read("trg.dict")


def _files_ending(archive: str, ending: str) -> Iterator[tuple[str, bytes]]:
    return tar_files(archive, lambda name: name.endswith(ending), ending)


def _archive() -> str:
    return common.download(URL_TRAIN, "wmt14", MD5_TRAIN)


__getattr__ = _src.module_getattr(__name__)
