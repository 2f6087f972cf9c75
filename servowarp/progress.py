"""The callback through which long work reports its progress."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Called with a description of the present work, and the fraction that is done."""


def silent(what: str, done: float) -> None:
    pass


def portion(progress: Progress, name: str, index: int, count: int) -> Progress:
    """The progress of part `index` of `count` equal parts."""
    return lambda what, done: progress(f"{name} {what}".strip(), (index + done) / count)
