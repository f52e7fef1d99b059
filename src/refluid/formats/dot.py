"""Text in Graphviz's DOT language."""

from html import escape

from refluid.formats.limits import printable


def label_text(text: str) -> str:
    """Text that Graphviz draws as it is, in a quoted label or in an HTML-like one."""
    return escape(printable(text)).replace("&#x27;", "'").replace("\\", "\\\\")
