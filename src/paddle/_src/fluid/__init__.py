"""The Fluid API."""
