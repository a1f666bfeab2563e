"""What a HEIC or AVIF file says of its main picture, and Pillow's plugins do not pass on."""

import contextlib
import struct
from typing import Any, BinaryIO

from pyvlpre.media.boxes import Atom


def info_of(file: BinaryIO) -> dict[str, Any]:
    """As entries for an image's `info`: "cicp" and "aspect", which a PNG has too."""
    position, info = file.tell(), dict[str, Any]()
    with contextlib.suppress(struct.error, IndexError):  # the decoder will judge it
        for it in _properties(Atom.whole(file).find(b"meta")):
            if it.name == b"colr" and (content := it.read()).startswith(b"nclx"):
                info["cicp"] = struct.unpack_from(">HH", content, 4)
            elif it.name == b"pasp":
                info["aspect"] = struct.unpack_from(">II", it.read())[::-1]
    file.seek(position)
    return info


def _properties(meta: Atom) -> list[Atom]:
    """Other pictures, such as a gain map, have colours of their own."""
    main = int.from_bytes(meta.find(b"pitm", skip=4).read()[4:], "big")
    holder = meta.find(b"iprp", skip=4)
    listed, links = list(holder.find(b"ipco").children()), holder.find(b"ipma").read()
    id_size, place_size, at = 4 if links[0] else 2, 1 + links[3] % 2, 8
    while at < len(links):
        item, count = int.from_bytes(links[at : at + id_size], "big"), links[at + id_size]
        at += id_size + 1
        if item == main:
            places = struct.unpack_from(f">{count}{'BH'[place_size - 1]}", links, at)
            numbers = (it % (1 << 8 * place_size - 1) for it in places)  # without the top bit
            return [listed[it - 1] for it in numbers if it]
        at += count * place_size
    return []
