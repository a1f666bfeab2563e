"""ICC profiles. LittleCMS says what they mean, and our tables repeat that wherever they can."""

import contextlib
import functools
import io
import itertools
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pyvlpre.media.arrays import array_pixels
from pyvlpre.media.colour.tables import Floats, Tables, array_of, from_srgb, to_srgb
from pyvlpre.runtime import logger

_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}
# Mean distances from LittleCMS's result, in levels.
_ROUNDING = 0.5
_VARIANT_OF_SRGB = 4.0  # for a profile that has sRGB in its name


@dataclass(frozen=True, eq=False)
class Conversion:
    """One of the two."""

    tables: Tables | None = None
    transform: Any = None  # LittleCMS's, which is several times slower

    def of_image(self, image: Image.Image) -> Image.Image:
        """By the transform."""
        is_ready = image.mode == self.transform.input_mode
        return self.transform.apply(image if is_ready else image.convert("RGB"))


@functools.lru_cache(maxsize=32)
def conversion_for(profile: bytes, mode: str) -> Conversion | None:
    """For pixels of the mode "RGB", "L" or "CMYK". None if they are sRGB already. A profile that is
    broken, or is for another mode, is ignored, as in a browser."""
    from PIL import ImageCms

    if _MODES.get(profile[16:20]) != mode:
        return None
    try:
        own = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(own, srgb, mode, "RGB")
    except (OSError, ValueError, ImageCms.PyCMSError) as error:
        logger.debug("ignoring a broken colour profile: %s", error)
        return None
    name = ""
    with contextlib.suppress(ValueError):  # Pillow reads only ASCII there
        name = own.profile.profile_description or ""
    if mode == "CMYK":
        return Conversion(transform=transform)
    samples = _samples() if mode == "RGB" else np.arange(256, dtype=np.uint8)[None]
    shown = np.asarray(transform.apply(Image.fromarray(samples)))
    if _distance(shown, np.atleast_3d(samples)) < (
        _VARIANT_OF_SRGB if "sRGB" in name else _ROUNDING
    ):
        return None
    if mode == "L":
        return Conversion(Tables.of(from_srgb(shown[0].T / 255), np.eye(3), to_srgb))
    if tables := _tables(profile, own.profile, srgb):
        ours = array_of(tables.converted(array_pixels(samples, "HWC", "the samples")))
        if _distance(ours, shown) < _ROUNDING:
            return Conversion(tables)
    return Conversion(transform=transform)


def _samples() -> NDArray[np.uint8]:
    """A lattice of colours, and the greys."""
    lattice = itertools.product(range(0, 256, 17), repeat=3)
    return np.array([[*lattice, *([it] * 3 for it in range(256))]], np.uint8)


def _distance(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> float:
    return float(np.abs(first.astype(int) - second).mean())


def _tables(profile: bytes, own: Any, srgb: Any) -> Tables | None:
    """If it has a curve for each channel, and a matrix."""

    def to_xyz(it: Any) -> Floats:
        return np.array([it.red_colorant[0], it.green_colorant[0], it.blue_colorant[0]]).T

    try:
        (count,) = struct.unpack_from(">I", profile, 128)
        entries = struct.iter_unpack(">4sII", profile[132 : 132 + 12 * count])
        tags = {name: profile[start : start + size] for name, start, size in entries}
        with np.errstate(all="ignore"):
            light = np.stack([_curve(tags[it]) for it in (b"rTRC", b"gTRC", b"bTRC")])
        matrix: Any = np.linalg.solve(to_xyz(srgb), to_xyz(own))
    except (KeyError, IndexError, TypeError, ValueError, struct.error):
        return None
    return Tables.of(np.nan_to_num(light).clip(0, 1), matrix, to_srgb)


def _curve(tag: bytes) -> Floats:
    """The light of each level. The letters are those of ICC.1, section 10.18."""
    x = np.linspace(0, 1, 256)
    if tag.startswith(b"curv"):
        points = np.frombuffer(tag, ">u2", int.from_bytes(tag[8:12], "big"), 12)
        if len(points) < 2:
            return x ** (points[0] / 256 if len(points) else 1)
        return np.interp(x, np.linspace(0, 1, len(points)), points / 65535)
    kind = tag[9]
    given = list(np.frombuffer(tag, ">i4", (1, 3, 4, 5, 7)[kind], 12) / 65536)
    g, a, b, c, d, e, f = given + [1, 1, 0, 0, 0, 0, 0][len(given) :]
    power = np.maximum(a * x + b, 0) ** g
    return power + c if kind < 3 else np.where(x >= d, power + e, c * x + f)
