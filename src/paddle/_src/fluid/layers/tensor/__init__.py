"""Creating, indexing and reshaping tensors."""
