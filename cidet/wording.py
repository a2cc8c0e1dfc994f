"""Phrases that several messages share."""

from collections.abc import Iterable


def first_few(names: Iterable[object], limit: int) -> str:
    """Such as: a, b and 3 more."""
    every = [str(name) for name in names]
    return ", ".join(every[:limit]) + f" and {len(every) - limit:,} more" * (len(every) > limit)
