"""Which pages to take."""

import itertools
import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pyvlpre.errors import FrameIndexError
from pyvlpre.runtime import limits


@dataclass(frozen=True)
class Ranges:
    """Pages as people write them, counted from 1. A range stops at the document's last page."""

    spans: tuple[tuple[int, int | None], ...]  # both ends included

    @staticmethod
    def parsed(text: str) -> "Ranges":
        spans = []
        for part in text.split(","):
            found = re.fullmatch(r"\s*(\d{1,9})\s*(?:(-)\s*(\d{1,9})?\s*)?", part)
            first = int(found[1]) if found else 0
            last = first if not (found and found[2]) else int(found[3]) if found[3] else None
            if not first or (last is not None and last < first):
                raise ValueError(f"{part!r} is no page or range like 7, 1-3 or 5-, counted from 1")
            spans.append((first, last))
        return Ranges(tuple(spans))

    def __str__(self) -> str:
        return ",".join(f"{a}" if a == b else f"{a}-{b or ''}" for a, b in self.spans)


ALL = Ranges(((1, None),))
Selection = Ranges | list[int]


def as_selection(pages: Any) -> Selection:
    if pages is None or isinstance(pages, Ranges):
        return pages or ALL
    listed = pages.tolist() if hasattr(pages, "tolist") else pages
    if not isinstance(listed, Iterable) or isinstance(listed, str | bytes):
        raise TypeError(f"pages must be numbers from 0, such as [0, 2] or range(3), not {pages!r}")
    numbers = []
    for number in itertools.islice(listed, limits.current().frames + 1):
        if isinstance(number, bool) or not hasattr(number, "__index__"):
            raise TypeError(f"pages must be integers, not {number!r}")
        numbers.append(operator.index(number))
    limits.check("frames", len(numbers), "the number of pages")
    if not numbers:
        raise ValueError("pages is empty")
    return numbers


def page_numbers(selection: Selection, count: int, name: str) -> list[int]:
    """From 0. An error counts the pages as the selection does."""
    is_typed = isinstance(selection, Ranges)
    starts = [it[0] for it in selection.spans] if isinstance(selection, Ranges) else selection
    for start in starts:
        if not 0 <= start - is_typed < count:
            raise FrameIndexError(
                f"{name}: page {start} is out of range; "
                f"the document has pages {int(is_typed)} to {count - 1 + is_typed}"
            )
    if not isinstance(selection, Ranges):
        return selection
    ranges = [range(first - 1, min(last or count, count)) for first, last in selection.spans]
    total = sum(map(len, ranges))
    limits.check("frames", total, f"{name}: taking {total:,} pages")
    return [number for it in ranges for number in it]
