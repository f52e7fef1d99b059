"""The signs that a file was written for Python 2."""

import re

# What Python 3 dropped, with what replaces it.
BUILTINS = {
    "basestring": "str",
    "execfile": "runpy.run_path",
    "long": "int",
    "raw_input": "input",
    "reduce": "functools.reduce",
    "reload": "importlib.reload",
    "unichr": "chr",
    "unicode": "str",
    "xrange": "range",
}
MODULES = {
    "ConfigParser": "configparser",
    "Queue": "queue",
    "StringIO": "io",
    "__builtin__": "builtins",
    "cPickle": "pickle",
    "cStringIO": "io",
    "commands": "subprocess",
    "httplib": "http.client",
    "urllib2": "urllib.request",
    "urlparse": "urllib.parse",
}

_MESSAGES = re.compile("Missing parentheses in call|exception types must be|leading zeros|tabs and")
_SYNTAX = re.compile(
    r"""(^|:)\s*(print|exec)\s+[^\s(=] | \braise\s+[\w.]+\s*, | \bexcept\b.*,\s*\w+\s*:
    | `.+` | <> | \b(\d+|0x[\da-fA-F]+)[lL]\b | \b[uU][rR]['"] | \basync\s*[=,)]
    | \blambda\s*\( | \bdef\s+\w+\s*\((.*,)?\s*\(""",
    re.VERBOSE,
)


def explains(error: SyntaxError) -> bool:
    """Whether the line that Python 3 stops at is in the syntax of Python 2."""
    return bool(_MESSAGES.search(error.msg) or _SYNTAX.search((error.text or "")[:500]))
