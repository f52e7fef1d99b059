"""The fleet of workers and parameter servers."""
