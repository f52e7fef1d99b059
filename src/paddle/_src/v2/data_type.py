"""What a data layer takes from each sample: an item, a list of items, or a list of such lists."""


class SequenceType:
    """Whether a sample has one item, a list of items, or a list of such lists."""

    NO_SEQUENCE, SEQUENCE, SUB_SEQUENCE = range(3)


class DataType:
    """What an item is: numbers, the columns that hold 1, (column, value) pairs, or an integer."""

    Dense, SparseNonValue, SparseValue, Index = range(4)


class InputType:
    """The type of a data layer. The functions of this module make them.

    Args:
        dim: The width of an item, or the range of an integer.
        tp: A `DataType`.
    """

    def __init__(self, dim: int, seq_type: int, tp: int) -> None:
        if dim != int(dim) or dim < 1:
            raise ValueError(f"a data type's size must be a positive integer, not {dim!r}")
        if seq_type not in range(3) or tp not in range(4):
            raise ValueError(f"there is no data type {tp!r} with seq_type {seq_type!r}")
        self._fields = int(dim), seq_type, tp

    @property
    def dim(self) -> int:
        return self._fields[0]

    @property
    def seq_type(self) -> int:
        return self._fields[1]

    @property
    def type(self) -> int:
        return self._fields[2]

    def __repr__(self) -> str:
        return f"InputType(dim={self.dim}, seq_type={self.seq_type}, type={self.type})"


def dense_vector(dim: int, seq_type: int = 0) -> InputType:
    """An item is `dim` numbers, in any shape.

    >>> data_type.dense_vector(784)
    InputType(dim=784, seq_type=0, type=0)
    """
    return InputType(dim, seq_type, DataType.Dense)


def sparse_binary_vector(dim: int, seq_type: int = 0) -> InputType:
    """An item lists which of `dim` columns hold 1."""
    return InputType(dim, seq_type, DataType.SparseNonValue)


def sparse_float_vector(dim: int, seq_type: int = 0) -> InputType:
    """An item lists (column, value) pairs of a row that is `dim` wide."""
    return InputType(dim, seq_type, DataType.SparseValue)


def integer_value(value_range: int, seq_type: int = 0) -> InputType:
    """An item is an integer from 0 to `value_range` - 1."""
    return InputType(value_range, seq_type, DataType.Index)


def dense_vector_sequence(dim: int) -> InputType:
    """A sample has a list of vectors, each of `dim` numbers."""
    return dense_vector(dim, SequenceType.SEQUENCE)


def dense_vector_sub_sequence(dim: int) -> InputType:
    """A sample has a list of lists of vectors, each of `dim` numbers."""
    return dense_vector(dim, SequenceType.SUB_SEQUENCE)


def sparse_binary_vector_sequence(dim: int) -> InputType:
    """A sample has a list of `sparse_binary_vector` items of `dim` columns."""
    return sparse_binary_vector(dim, SequenceType.SEQUENCE)


def sparse_binary_vector_sub_sequence(dim: int) -> InputType:
    """A sample has a list of lists of `sparse_binary_vector` items of `dim` columns."""
    return sparse_binary_vector(dim, SequenceType.SUB_SEQUENCE)


def sparse_float_vector_sequence(dim: int) -> InputType:
    """A sample has a list of `sparse_float_vector` items of `dim` columns."""
    return sparse_float_vector(dim, SequenceType.SEQUENCE)


def sparse_float_vector_sub_sequence(dim: int) -> InputType:
    """A sample has a list of lists of `sparse_float_vector` items of `dim` columns."""
    return sparse_float_vector(dim, SequenceType.SUB_SEQUENCE)


def integer_value_sequence(value_range: int) -> InputType:
    """A sample has a list of integers below `value_range`, such as a sentence's words."""
    return integer_value(value_range, SequenceType.SEQUENCE)


def integer_value_sub_sequence(dim: int) -> InputType:
    """A sample has a list of lists of integers below `dim`, such as a text's sentences."""
    return integer_value(dim, SequenceType.SUB_SEQUENCE)


dense_array = dense_vector
sparse_non_value_slot = sparse_binary_vector
sparse_value_slot = sparse_float_vector
