"""WMT16's English and German picture captions.

A sample is the ids of (`<s>` source `<e>`, `<s>` target, target `<e>`).
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from paddle import _src
from paddle._src.dataset import archives as _archives
from paddle._src.dataset.text import sentence_pairs, word_list
from paddle._src.reader.types import Reader
from paddle.dataset import common
from refluid.errors import FormatError
from refluid.formats.folder import save_file

__all__ = ["fetch", "get_dict", "test", "train", "validation"]

DATA_URL = "http://paddlemodels.bj.bcebos.com/wmt/wmt16.tar.gz"
DATA_MD5 = "0c38be43600334966403524a40dcd81e"

TOTAL_EN_WORDS, TOTAL_DE_WORDS = 11250, 19220
START_MARK, END_MARK, UNK_MARK = "<s>", "<e>", "<unk>"

_LANGUAGES = ("en", "de")


def train(src_dict_size: int, trg_dict_size: int, src_lang: str = "en") -> Reader:
    """The training pairs, from `src_lang` ("en" or "de") into the other language."""
    return _part("wmt16/train", src_dict_size, trg_dict_size, src_lang)


def test(src_dict_size: int, trg_dict_size: int, src_lang: str = "en") -> Reader:
    """The test pairs."""
    return _part("wmt16/test", src_dict_size, trg_dict_size, src_lang)


def validation(src_dict_size: int, trg_dict_size: int, src_lang: str = "en") -> Reader:
    """The validation pairs."""
    return _part("wmt16/val", src_dict_size, trg_dict_size, src_lang)


def get_dict(lang: str, dict_size: int, reverse: bool = False) -> dict[Any, Any]:
    """The three marks and the commonest words: word to id, or id to word with `reverse`."""
    ids = _word_ids(fetch, _column(lang), dict_size)
    return dict(zip(ids.values(), ids)) if reverse else ids


def fetch() -> str:
    """Download the archive."""
    return common.download(DATA_URL, "wmt16", DATA_MD5, "wmt16.tar.gz")


def convert(path: str, src_dict_size: int, trg_dict_size: int, src_lang: str) -> None:
    """Write the samples into a folder, for `reader.creator.recordio`."""
    sizes = src_dict_size, trg_dict_size, src_lang
    common.convert(path, train(*sizes), 1000, "wmt16_train")
    common.convert(path, test(*sizes), 1000, "wmt16_test")
    common.convert(path, validation(*sizes), 1000, "wmt16_validation")


def reader_creator(
    tar_file: str, file_name: str, src_dict_size: int, trg_dict_size: int, src_lang: str
) -> Reader:
    """Read one file of the archive."""
    column = _column(src_lang)

    def samples() -> Iterator[tuple[list[int], list[int], list[int]]]:
        source_ids = _word_ids(lambda: tar_file, column, src_dict_size)
        target_ids = _word_ids(lambda: tar_file, 1 - column, trg_dict_size)
        for pair in sentence_pairs(_archives.tar_file(tar_file, file_name), file_name):
            target = _encode(pair[1 - column], target_ids)
            yield _encode(pair[column], source_ids), target[:-1], target[1:]

    return samples


def _part(name: str, source_size: int, target_size: int, language: str) -> Reader:
    _column(language)  # Refuse a wrong language before any download.
    return reader_creator(fetch(), name, source_size, target_size, language)


def _column(language: str) -> int:
    if language not in _LANGUAGES:
        raise ValueError(f"The language must be 'en' or 'de', not {language!r}")
    return _LANGUAGES.index(language)


def _encode(words: list[str], ids: dict[str, int]) -> list[int]:
    unknown = ids[UNK_MARK]
    return [ids.get(word, unknown) for word in [START_MARK, *words, END_MARK]]


def _word_ids(archive: Callable[[], str], column: int, size: int) -> dict[str, int]:
    """A saved dictionary comes first: Python 2 ordered ties differently, and models rely on it."""
    size = min(size, (TOTAL_EN_WORDS, TOTAL_DE_WORDS)[column])
    path = Path(common.DATA_HOME, "wmt16", f"{_LANGUAGES[column]}_{size}.dict")
    words = word_list(path.read_bytes(), str(path)) if path.is_file() else []
    if not words or len(words) != size:
        pairs = sentence_pairs(_archives.tar_file(archive(), "wmt16/train"), "wmt16/train")
        counts = Counter(word for pair in pairs for word in pair[column])
        commonest = counts.most_common(size - 3 if size >= 3 else None)
        words = [START_MARK, END_MARK, UNK_MARK, *dict(commonest)]
        with contextlib.suppress(FormatError):  # The cache folder may be read-only.
            save_file(path, "".join(f"{word}\n" for word in words).encode())
    return {word: index for index, word in enumerate(words)}


__getattr__ = _src.module_getattr(__name__)
