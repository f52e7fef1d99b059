"""Linear layers, embeddings and norms."""
