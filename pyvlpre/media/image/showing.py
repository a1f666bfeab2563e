"""What a viewer does to a decoded image: colours to sRGB, a ground, and square pixels."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from PIL import ExifTags, Image

from pyvlpre.media.colour.profiles import Conversion, conversion_for
from pyvlpre.media.colour.signals import SRGB, UNSPECIFIED, Signal, tables_for
from pyvlpre.media.colour.tables import array_of
from pyvlpre.media.image import pillow
from pyvlpre.media.pixels import Pixels
from pyvlpre.plan import Size

Flatten = Callable[[Image.Image], Image.Image]

_NEARLY_SQUARE, _MOST_OBLONG = 1.02, 10  # a pixel's longer side over its shorter one
_GREY = ("1", "L", "LA", "La", "I", "F")


class Showing(NamedTuple):
    conversion: Conversion | None = None
    size: Size | None = None  # with square pixels, if the stored ones are not

    @property
    def is_by_tables(self) -> bool:
        """Whether it needs no PIL image."""
        return not self.size and not (self.conversion and self.conversion.transform)

    def pixels(self, image: Image.Image, flatten: Flatten) -> Pixels:
        conversion = self.conversion
        if conversion and conversion.tables and not (image.has_transparency_data or self.size):
            return conversion.tables.converted(pillow.pillow_pixels(flatten(image)))
        shown = flatten(_converted(image, conversion, flatten) if conversion else image)
        if self.size and shown.mode == "1":
            shown = shown.resize(self.size, Image.Resampling.NEAREST)
        elif self.size:
            shown = shown.convert("RGB").resize(self.size, Image.Resampling.BICUBIC)
        return pillow.pillow_pixels(shown)


AS_IT_IS = Showing()


def _converted(image: Image.Image, conversion: Conversion, flatten: Flatten) -> Image.Image:
    """It keeps its transparency, since the ground is white in sRGB."""
    image = flatten(image) if image.mode.startswith(("I", "F")) else image  # which scales it
    if image.has_transparency_data:
        image = image.convert("RGBA")
    if conversion.tables:
        result = Image.fromarray(array_of(conversion.tables.converted(pillow.pillow_pixels(image))))
    else:
        result = conversion.of_image(image)
    if image.mode == "RGBA":
        result.putalpha(image.getchannel("A"))
    return result


def conversion_of(mode: str, info: Mapping[Any, Any]) -> Conversion | None:
    """A profile overrules a PNG's gamma and chromaticity."""
    numbers = info.get("cicp") if info.get("cicp") != (UNSPECIFIED, UNSPECIFIED) else None
    if profile := not numbers and info.get("icc_profile"):
        kind = "L" if mode.partition(";")[0] in _GREY else mode if mode == "CMYK" else "RGB"
        return conversion_for(profile, kind) if isinstance(profile, bytes) else None
    if numbers:
        primaries, transfer = numbers
        signal = Signal.numbered(primaries, SRGB if transfer == UNSPECIFIED else transfer)
    elif "srgb" not in info and (info.get("gamma") or info.get("chromaticity")):
        signal = Signal.measured(info.get("chromaticity"), 1 / (info.get("gamma") or 1 / 2.2))
    else:
        return None
    return None if signal.is_ordinary else Conversion(tables_for(signal))


def square_size(image: Any, info: Mapping[Any, Any]) -> Size | None:
    """The coarser axis is stretched, as for a fax, which has half as many rows to the inch as it
    has columns. None if the pixels are nearly square, or if what the file states is absurd."""
    with contextlib.suppress(Exception):  # broken metadata may raise anything
        across, down = map(float, _densities(image, info))
        width, height = image.size
        if _NEARLY_SQUARE < across / down <= _MOST_OBLONG:
            return width, round(height * across / down)
        if _NEARLY_SQUARE < down / across <= _MOST_OBLONG:
            return round(width * down / across), height
    return None


def _densities(image: Any, info: Mapping[Any, Any]) -> Any:
    base = ExifTags.Base
    if image.format == "TIFF":  # which Pillow turns itself, and then takes the orientation out
        tags = image.tag_v2
        stated = tags.get(base.XResolution), tags.get(base.YResolution)
        has_turned = tags.get(base.ImageWidth) != image.width
        return stated[::-1] if has_turned or tags.get(base.Orientation) in (5, 6, 7, 8) else stated
    if image.format == "JPEG" and not info.get("jfif_unit") and "exif" in info:
        tags = image.getexif()
        if base.XResolution in tags and len(set(info.get("jfif_density", [1]))) == 1:
            return tags[base.XResolution], tags.get(base.YResolution)
    return info.get("jfif_density") or info.get("dpi") or info.get("aspect") or (1, 1)
