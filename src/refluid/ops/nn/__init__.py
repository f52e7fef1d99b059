"""Embeddings, norms and softmax."""
