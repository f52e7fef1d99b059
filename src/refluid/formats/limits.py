"""What a file may declare. Every limit is far above the needs of real models."""

import math
from collections.abc import Sequence

from refluid.errors import FormatError

MAX_PROGRAM_BYTES = 2**27
MAX_BLOCK_NESTING = 256
MAX_RANK = 16
MAX_ELEMENTS = 2**40
MAX_LOD_LEVELS = 16
# Subfolders in the name of a variable's file.
MAX_FOLDER_NESTING = 64
MAX_PICKLE_NESTING = 64
MAX_GZIP_CHUNK_BYTES = 2**28
# Characters in one line of MultiSlot text.
MAX_MULTI_SLOT_LINE = 1 << 24


def check_shape(shape: Sequence[int], subject: str) -> None:
    """Refuse a shape past the limits. Unknown and empty axes count as 1."""
    if len(shape) > MAX_RANK:
        raise FormatError(f"{subject} has {len(shape)} axes; the limit is {MAX_RANK}")
    if math.prod(max(size, 1) for size in shape) > MAX_ELEMENTS:
        raise FormatError(
            f"{subject} has the shape {list(shape)}; the limit is {MAX_ELEMENTS:,} elements"
        )


def quoted(name: object) -> str:
    """Text from a file, made short and printable for a message."""
    return shortened(repr(name))


def shortened(text: object, length: int = 200) -> str:
    text = str(text)
    return text if len(text) <= length else f"{text[:length]}..."


def printable(text: str) -> str:
    """Text whose line breaks and control characters are escapes, for a terminal or a drawing."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
