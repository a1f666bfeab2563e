"""What a container says of a video track, and PyAV does not pass on."""

import struct
from typing import BinaryIO, NamedTuple

from pyvlpre.media import boxes
from pyvlpre.media.video import matroska, mp4
from pyvlpre.media.video.container import Container
from pyvlpre.plan import Size
from pyvlpre.plan.stages import Box

_DOLBY = (b"dvcC", b"dvvC", b"dvwC")
_FIELDS_OF_AN_ENTRY = 78  # bytes
# Matroska's element ids.
_TRACK, _TYPE, _VIDEO, _MAPPING = 0xAE, 0x83, 0xE0, 0x41E4
_MAPPING_TYPE, _MAPPING_DATA = 0x41E7, 0x41ED
_COLOUR, _COLOUR_TAGS = 0x55B0, (0x55BB, 0x55BA)
_SIDES = 0xB0, 0xBA, 0x54CC, 0x54BB, 0x54DD, 0x54AA  # width, height; left, top, right, bottom


class Track(NamedTuple):
    crop: Box | None = None
    dolby: bytes = b""  # Dolby Vision's configuration record
    colours: tuple[int, int] | None = None  # the primaries and the transfer


def track_of(container: Container, size: Size) -> Track:
    """`size` is that of its frames."""
    with container.source.open() as file:
        if "mp4" in container.format:
            return _in_mp4(file, container.stream.id, size)
        if "matroska" in container.format:
            return _in_matroska(file, container.number_among_videos, size)
    return Track()


def _in_mp4(file: BinaryIO, track_id: int, size: Size) -> Track:
    for entry in mp4.descriptions(file, track_id):
        children = list(entry.children(_FIELDS_OF_AN_ENTRY))
        found = {it.name: it for it in children}
        crop = boxes.clean_aperture(found[b"clap"].read(), size) if b"clap" in found else None
        tags = [it.read() for it in children if it.name == b"colr"]
        numbered = [it for it in tags if it[:4] in (b"nclx", b"nclc") and len(it) >= 8]
        colours = struct.unpack_from(">HH", numbered[0], 4) if numbered else None
        return Track(crop, next((found[it].read() for it in _DOLBY if it in found), b""), colours)
    return Track()


def _in_matroska(file: BinaryIO, number: int, size: Size) -> Track:
    entries = [it for name, it in matroska.elements(matroska.tracks(file)) if name == _TRACK]
    videos = [it for it in entries if dict(matroska.elements(it)).get(_TYPE) == b"\1"]
    fields = list(matroska.elements(videos[number])) if number < len(videos) else []
    video = dict(matroska.elements(dict(fields).get(_VIDEO, b"")))
    width, height, left, top, right, bottom = (
        int.from_bytes(video.get(it, b""), "big") for it in _SIDES
    )
    region = left, top, width - left - right, height - top - bottom
    mappings = (dict(matroska.elements(it)) for name, it in fields if name == _MAPPING)
    records = (it.get(_MAPPING_DATA, b"") for it in mappings if it.get(_MAPPING_TYPE) in _DOLBY)
    is_uncropped = (width, height) == size  # or else the codec has cropped it
    tags = dict(matroska.elements(video.get(_COLOUR, b"")))
    primaries, transfer = (int.from_bytes(tags.get(it, b"\2"), "big") for it in _COLOUR_TAGS)
    crop = boxes.part_of(size, region) if is_uncropped else None
    return Track(crop, next(records, b""), (primaries, transfer) if tags else None)
