"""Variables and inference models, between a scope and files."""
