"""Analyses that `auto` and the engine that it picks both need, done once for each call of `route`."""

import contextlib
import contextvars
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

_RESULTS: contextvars.ContextVar[dict[Hashable, tuple[object, Any]] | None] = contextvars.ContextVar(
    "results", default=None
)


@contextlib.contextmanager
def sharing() -> Iterator[None]:
    """No fabric may change inside this block."""
    token = _RESULTS.set({})
    try:
        yield
    finally:
        _RESULTS.reset(token)


def shared(subject: object, question: Hashable, answer: Callable[[], T]) -> T:
    """`answer()`, or what it gave before about this very object. Callers must not change it."""
    results, key = _RESULTS.get(), (id(subject), question)
    if results is None:
        return answer()
    if key not in results:
        results[key] = (subject, answer())  # holding the subject keeps its id from being reused
    result: T = results[key][1]
    return result
