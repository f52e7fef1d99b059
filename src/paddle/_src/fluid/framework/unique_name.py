"""Numbers names: fc_0, fc_1 and so on. Saved weights are found by these names."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class UniqueNameGenerator:
    """Counts how often each key has been asked for."""

    def __init__(self, prefix: str | None = None) -> None:
        self.ids: dict[str, int] = defaultdict(int)
        self.prefix = prefix or ""
        self.parameter_names: set[str] = set()

    def __call__(self, key: str) -> str:
        number = self.ids[key]
        self.ids[key] = number + 1
        return f"{self.prefix}{key}_{number}"


generator = UniqueNameGenerator()


def generate(key: str) -> str:
    """The next name for a key."""
    return generator(key)


generate_with_ignorable_key = generate


def claim_parameter_name(name: str) -> bool:
    """False if a parameter of dygraph mode has had the name since counting began."""
    taken = name in generator.parameter_names
    generator.parameter_names.add(name)
    return not taken


def switch(
    new_generator: UniqueNameGenerator | None = None, new_para_name_checker: object = None
) -> tuple[UniqueNameGenerator, object]:
    """Count afresh, or with the given generator. Returns the arguments that would switch back."""
    global generator
    previous, generator = generator, new_generator or UniqueNameGenerator()
    return previous, new_para_name_checker


@contextmanager
def guard(new_generator: UniqueNameGenerator | str | bytes | None = None) -> Iterator[None]:
    """Count afresh inside a `with`. A string becomes the prefix of every name."""
    if isinstance(new_generator, bytes):
        new_generator = new_generator.decode()
    if isinstance(new_generator, str):
        new_generator = UniqueNameGenerator(new_generator)
    previous = switch(new_generator)
    try:
        yield
    finally:
        switch(*previous)
