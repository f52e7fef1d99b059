"""Creating, indexing, joining and reshaping tensors."""
