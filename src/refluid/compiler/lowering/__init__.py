"""Program to graph."""
