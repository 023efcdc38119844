"""Which segment files make up a rank's journal. Each one's name has the token of the one before.

So the segments of two copies of a run, which a sync has put into one directory, are never spliced.
"""

import os
import re
import uuid
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_NAME = re.compile(r"rank(\d+)-(\d{6,})-([0-9a-f]{8})-([0-9a-f]{8})\.segment")
#: What the first segment names as the one before it.
_NO_TOKEN = "00000000"


class Known(NamedTuple):
    """What is known of a journal from outside it: an entry that it reached, and its segments."""

    end: int = 0
    tokens: Sequence[str] = ()


class Chain(NamedTuple):
    """A journal's segments in the order written, and those beside them that are another's."""

    paths: list[Path]
    strays: list[Path]


class _Segment(NamedTuple):
    """What a segment's name says. `before` is the token of the one that it goes on from."""

    number: int
    before: str
    token: str
    name: str


def chain_in(directory: Path, rank: int, tokens: Sequence[str] = ()) -> Chain:
    """The segments with these tokens, and the line that has gone on furthest from them."""
    found = _segments_in(directory, rank)
    by_token, later = {segment.token: segment for segment in found}, found
    if tokens:
        later, reached = [], {tokens[-1]}
        for segment in found:
            if segment.before in reached:
                later.append(segment)
                reached.add(segment.token)
    own = [*(by_token[token] for token in tokens if token in by_token), *_last_line(later)]
    # A write that failed may have left a file, with a number of its own below the last.
    taken, uses = set(own), Counter(segment.number for segment in found)
    last = own[-1].number if own else 0
    strays = (s for s in found if s not in taken and (uses[s.number] > 1 or s.number > last))
    return Chain([directory / s.name for s in own], [directory / s.name for s in strays])


def new_segment(directory: Path, rank: int, tokens: Sequence[str]) -> Path:
    """A name that goes on from the segments with these tokens, and that no other writer picks."""
    number = max((segment.number for segment in _segments_in(directory, rank)), default=0) + 1
    before = tokens[-1] if tokens else _NO_TOKEN
    return directory / f"rank{rank}-{number:06}-{before}-{uuid.uuid4().hex[:8]}.segment"


def _segments_in(directory: Path, rank: int) -> list[_Segment]:
    try:
        names = filter(None, map(_NAME.fullmatch, os.listdir(directory)))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []
    return sorted(_Segment(int(m[2]), m[3], m[4], m[0]) for m in names if int(m[1]) == rank)


def _last_line(segments: list[_Segment]) -> list[_Segment]:
    """The last segment and those that lead up to it. One that is gone is stepped over."""
    present, line = {segment.token for segment in segments}, segments[-1:]
    for segment in reversed(segments):
        first = line[-1]
        is_gone = first.before not in present and first.before != _NO_TOKEN
        if segment.number < first.number and (segment.token == first.before or is_gone):
            line.append(segment)
    return line[::-1]
