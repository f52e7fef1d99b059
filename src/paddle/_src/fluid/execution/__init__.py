"""Executors and predictors."""
