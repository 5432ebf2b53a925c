"""Telling bad input from bugs."""

from collections.abc import Iterator
from contextlib import contextmanager


class BadInput(ValueError):
    """The command reports this in one line. Any other ValueError is a bug, and keeps its traceback."""


@contextmanager
def as_bad_input() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise BadInput(error) from error
