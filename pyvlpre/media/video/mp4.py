"""A track's tables in an MP4 or MOV file."""

import struct
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyvlpre.media.boxes import Atom


def descriptions(file: BinaryIO, track_id: int) -> list[Atom]:
    """Of its samples. There are several if its parameters change."""
    return list(_tables(file, track_id).find(b"stsd").children(skip=8))


def is_cut(file: BinaryIO, track_id: int) -> bool:
    """Whether the file ends before the track's last sample does. FFmpeg passes over that."""
    whole = Atom.whole(file)
    if _end_of_samples(_tables(file, track_id)) > whole.end:
        return True
    if not whole.find(b"moov", b"mvex").name:
        return False
    *_, last = whole.children()  # a fragment's table is whole only if its data follows it
    return last.name == b"moof"


def duration_of(file: BinaryIO, track_id: int, from_the_end: int) -> int:
    """Of a sample, where the last is number 0. It is 0 if the tables do not have it."""
    table = _tables(file, track_id).find(b"stts")
    for runs in range(1, from_the_end + 2):
        numbers = _last_numbers(table, 4, "II", runs)
        if sum(numbers[::2]) > from_the_end:
            return numbers[1]
    return 0


class SampleTable(NamedTuple):
    sizes: NDArray[np.int64]
    durations: NDArray[np.int64]
    delays: NDArray[np.int64]  # from each one's decoding to its showing


def samples(file: BinaryIO, track_id: int) -> SampleTable | None:
    """None unless the tables agree, and hold all of a track whose parameters never change."""
    tables = _tables(file, track_id)
    is_fragmented = Atom.whole(file).find(b"moov", b"mvex").name
    if is_fragmented or len(descriptions(file, track_id)) != 1:
        return None
    sizes = _entries(tables.find(b"stsz"), 8, 1)[:, 0]
    expanded = []
    for table in (tables.find(b"stts"), tables.find(b"ctts")):
        counts, values = _entries(table, 4, 2).T if table.name else np.array([[len(sizes)], [0]])
        if not len(sizes) or counts.sum() != len(sizes) or counts.min() < 0:
            return None
        expanded.append(values.repeat(counts))
    return SampleTable(sizes, *expanded)


def _entries(table: Atom, count_at: int, numbers: int) -> NDArray[np.int64]:
    """Those that follow their count, as far as they are there."""
    table.file.seek(table.start + count_at)
    data = table.file.read(max(0, table.end - table.start - count_at))
    count = min(int.from_bytes(data[:4], "big"), len(data[4:]) // (4 * numbers))
    return np.frombuffer(data[4:], ">i4", count * numbers).astype(np.int64).reshape(-1, numbers)


def _tables(file: BinaryIO, track_id: int) -> Atom:
    for track in Atom.whole(file).find(b"moov").children():
        header = track.find(b"tkhd").read() if track.name == b"trak" else b""
        if len(header) >= 24 and _is_numbered(header, track_id):
            return track.find(b"mdia", b"minf", b"stbl")
    return Atom(file, b"", 0, 0)


def _is_numbered(header: bytes, track_id: int) -> bool:
    return struct.unpack_from(">i", header, 20 if header[0] else 12) == (track_id,)


def _end_of_samples(tables: Atom) -> int:
    """0 if the tables are empty, as those of a fragmented file are, or make no sense."""
    wide, sizes = tables.find(b"co64"), tables.find(b"stsz")
    chunks = _last_numbers(wide, 4, "Q", 1) or _last_numbers(tables.find(b"stco"), 4, "I", 1)
    runs = _last_numbers(tables.find(b"stsc"), 4, "III", 1)
    if not (chunks and runs and sizes.end - sizes.start >= 12):
        return 0
    (each,), count = _numbers(sizes, 4, "I"), runs[1]
    return chunks[0] + (each * count or sum(_last_numbers(sizes, 8, "I", count)))


def _last_numbers(table: Atom, count_at: int, entry: str, wanted: int) -> tuple[int, ...]:
    """Those of its last entries, which follow their count."""
    if table.end - table.start < count_at + 4:
        return ()
    (count,), size = _numbers(table, count_at, "I"), struct.calcsize(f">{entry}")
    if not 0 < wanted <= count <= (table.end - table.start - count_at - 4) // size:
        return ()
    return _numbers(table, count_at + 4 + (count - wanted) * size, entry * wanted)


def _numbers(table: Atom, offset: int, format: str) -> tuple[int, ...]:
    table.file.seek(table.start + offset)
    return struct.unpack(f">{format}", table.file.read(struct.calcsize(f">{format}")))
