"""Pillow images as pixels, in Pillow's own memory wherever it can be reached."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from pyvlpre.errors import LimitError, MediaError, UnreadableError
from pyvlpre.media.image import heif, internals, png
from pyvlpre.media.pixels import BY_EXIF_NUMBER, UPRIGHT, Orientation, Pixels, strided

_ORIENTATION = int(ExifTags.Base.Orientation)


class reporting(NamedTuple):
    """A context for Pillow's plugins, which raise nearly every built-in exception on bad data."""

    name: str

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Image.DecompressionBombError):
            raise LimitError(f"{self.name}: {error}") from None
        if isinstance(error, Exception) and not isinstance(error, MediaError):
            cause = str(error) or repr(error)
            raise UnreadableError(f"{self.name}: cannot decode the image: {cause}") from error


def exif_orientation(image: Any) -> Orientation:
    if image.format == "TIFF":  # Pillow turns these itself
        return UPRIGHT
    try:
        # PNG's override would decode the whole image to look for a late EXIF chunk.
        tags = Image.Image.getexif(image)
        return BY_EXIF_NUMBER.get(tags[_ORIENTATION], UPRIGHT) if _ORIENTATION in tags else UPRIGHT
    except Exception:  # viewers show an image whose metadata is broken
        return UPRIGHT


def opened_elsewhere(image: Any) -> Image.Image:
    """Something that has the orientation of an image that the caller opened."""
    if image.format != "PNG" or not (file := internals.file_of(image)):
        return image
    holder = Image.new("1", (0, 0))
    holder.info = png.info_of(file) | image.info
    return holder


def info_of(image: Any, file: Any) -> dict[Any, Any]:
    """Its `info`, with what only its file can tell, if that is still at hand."""
    if file and image.format == "PNG" and "cicp" not in image.info:
        return png.info_of(file) | image.info
    stated = heif.info_of(file) if file and image.format in ("AVIF", "HEIF") else {}
    if tags := image.info.get("nclx_profile"):  # which pillow-heif keeps
        stated["cicp"] = tags["color_primaries"], tags["transfer_characteristics"]
    if image.info.get("icc_profile"):  # beside which those tags are only for the decoder
        stated.pop("cicp", None)
    if file and image.format == "GIF":
        position, _, shape = file.tell(), file.seek(12), file.read(1)[0]
        file.seek(position)
        stated["aspect"] = 64, shape + 15 if shape else 64
    return stated | image.info


def _black_and_white(image: Any, samples: NDArray[Any]) -> tuple[int, int]:
    """By what the file says. Nobody fills 32 bits, though, so there the values decide."""
    tags, base = getattr(image, "tag_v2", {}), ExifTags.Base
    bits = tags.get(base.BitsPerSample, [32 if image.mode == "I" else 16])[0]
    bits = 16 if image.format in ("PNG", "PPM") else bits
    signed = tags.get(base.SampleFormat, [1])[0] == 2
    if bits == 32:
        values = samples.view(np.uint32) if tags and not signed else samples
        low, high = int(values.min()), int(values.max())
        for white in (255, 65535):  # a filter may have overshot both ends
            if high <= 1.25 * white and (low >= 0 or (low >= -white / 4 and high > white / 2)):
                return 0, white
        if not tags or max(high, -low) < 1 << 24:
            raise ValueError("its values have no known range; scale them to 8 or 16 bits")
    least = -(1 << bits - 1) * signed
    ends = least, least + (1 << bits) - 1
    return ends[::-1] if tags.get(base.PhotometricInterpretation) == 0 else ends


def as_shown(image: Image.Image) -> Image.Image:
    """Transparency on white, and deep grey scaled where Pillow's conversion would clip it."""
    if image.mode == "F":
        raise ValueError("floating-point values have no fixed range; scale them to 8 or 16 bits")
    if image.mode.startswith("I"):
        samples = np.asarray(image)
        black, white = _black_and_white(image, samples)
        levels = samples.view(np.uint32) if white == (1 << 32) - 1 else samples
        scaled = (levels.astype(np.float64) - black) * (255 / (white - black))
        grey = scaled.round().clip(0, 255).astype(np.uint8)
        if isinstance(transparent := image.info.get("transparency"), int):
            grey[samples == transparent] = 255
        return Image.fromarray(grey)
    if not image.has_transparency_data:
        return image
    rgba = image if image.mode == "RGBA" else image.convert("RGBA")
    paper = Image.new("RGB", image.size, "white")
    paper.paste(rgba, mask=rgba)
    return paper


def pillow_pixels(image: Image.Image) -> Pixels:
    """The pixels of `image.convert("RGB")`."""
    image.load()
    if (mode := image.mode) not in ("RGB", "RGBA", "RGBX", "L"):
        image = image.convert("RGB")
    step, size = 1 if mode == "L" else 4, image.size
    return strided(internals.memory_of(image), size, (step * size[0], step, int(step > 1)))
