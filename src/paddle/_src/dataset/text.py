"""Lines and word dictionaries of the text data sets."""

import io
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from refluid.errors import FormatError

Record = TypeVar("Record")


def lines(content: bytes, source: str, encoding: str = "utf-8-sig") -> list[str]:
    """The lines of a file without their ends, up to the last one that is not blank."""
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding).read()
    except UnicodeDecodeError as error:
        raise FormatError(f"{source} is not UTF-8 text: {error}") from error
    found = text.split("\n")
    while found and not found[-1].strip():
        found.pop()
    return found


def word_list(content: bytes, source: str, size: int | None = None) -> list[str]:
    """The first `size` words of a file that has one a line, where a word's line gives its id."""
    words = [line.strip() for line in lines(content, source)[:size]]
    if "" in words:
        warnings.warn(
            f"{source}, line {words.index('') + 1}: a blank line takes an id, as in Fluid 1.8.5. "
            "Remove it if the words after it were numbered without it.",
            stacklevel=3,
        )
    return words


def records(
    content: bytes, source: str, parse: Callable[[str], Record], encoding: str = "utf-8-sig"
) -> Iterator[Record]:
    """Parse each line that is not blank. `parse` refuses a line by raising ValueError."""
    for number, line in enumerate(lines(content, source, encoding), start=1):
        if line := line.strip():
            try:
                record = parse(line)
            except ValueError as error:
                raise FormatError(f"{source}, line {number}: {error}") from error
            yield record


def sentence_pairs(content: bytes, source: str) -> Iterator[tuple[list[str], list[str]]]:
    """The words on either side of a tab. Lines without exactly two sentences are skipped."""
    for line in lines(content, source):
        sentences = line.strip().split("\t")
        if len(sentences) == 2:
            yield sentences[0].split(), sentences[1].split()


class WordIds(dict[Any, int]):
    """A dictionary that finds a word whether it is given as str or as bytes, as in Python 2."""

    def __missing__(self, word: Any) -> int:
        if not super().__contains__(other := _other_encoding(word)):
            raise KeyError(word)
        return self[other]

    def __contains__(self, word: object) -> bool:
        return super().__contains__(word) or super().__contains__(_other_encoding(word))

    def get(self, word: Any, default: Any = None) -> Any:
        found = super().get(word)
        return super().get(_other_encoding(word), default) if found is None else found

    def copy(self) -> "WordIds":
        return WordIds(self)


def _other_encoding(word: Any) -> Any:
    if isinstance(word, str):
        return word.encode(errors="surrogateescape")
    return word.decode(errors="surrogateescape") if isinstance(word, bytes) else word


def frequent_words(counts: Mapping[Any, int], cutoff: int) -> WordIds:
    """Number the words seen more than `cutoff` times, the commonest first, and then `<unk>`."""
    words = sorted(
        (word for word, count in counts.items() if count > cutoff and word != "<unk>"),
        key=lambda word: (-counts[word], word),
    )
    return WordIds((word, index) for index, word in enumerate([*words, "<unk>"]))
