"""From layers to programs: by tracing, or by rewriting their source."""
