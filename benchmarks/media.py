"""The input files: the user's, or else made on first use and kept under build/."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from examples.sample_media import scenery, write_clip
from tests.support import colours

_FOLDER = Path(__file__).parent.parent / "build" / "benchmark-media"
_SAMPLES = {
    "clip": ("portrait.mp4", lambda path: write_clip(path, 1080, 1920, 105)),
    "long": ("long.mp4", lambda path: write_clip(path, 1280, 720, 1800)),
    "photo": ("photo.jpg", lambda path: scenery(1920, 1200).save(path, quality=90)),
}


def add_arguments(parser: argparse.ArgumentParser, *kinds: str) -> None:
    for kind in kinds:
        parser.add_argument(f"--{kind}", type=Path, help=f"instead of a made {_SAMPLES[kind][0]}")


def input_file(arguments: argparse.Namespace, kind: str) -> Path:
    if given := getattr(arguments, kind):
        return Path(given)
    name, make = _SAMPLES[kind]
    if not (path := _FOLDER / name).exists():
        _FOLDER.mkdir(parents=True, exist_ok=True)
        make(partial := path.with_stem("partial"))  # type: ignore[no-untyped-call]
        partial.rename(path)
    return path


def camera_photo(photo: Path, path: Path, **options: Any) -> Path:
    """12 megapixels, with a sensor's noise, so that it is as long as a phone's file."""
    levels = np.asarray(Image.open(photo).convert("RGB").resize((4032, 3024)))
    noise = np.random.default_rng(0).normal(0, 3, (3024, 4032, 1)).astype(np.int16)
    Image.fromarray((levels + noise).clip(0, 255).astype(np.uint8)).save(
        path, quality=92, **options
    )
    return path


def in_p3(photo: Path, folder: Path) -> Path:
    """The camera's photo, with the profile that an iPhone gives it."""
    return camera_photo(photo, folder / "p3.jpg", icc_profile=colours.rgb_profile(colours.P3))


def page(photo: Path, path: Path) -> Path:
    """A letter-size page at 200 dpi: thirty lines of text, and the photo."""
    image, random = Image.new("RGB", (1700, 2200), "white"), np.random.default_rng(0)
    for top in range(120, 1300, 40):
        words = ["".join(random.choice(list("etaoinshrdlu"), n)) for n in random.integers(2, 9, 17)]
        ImageDraw.Draw(image).text((120, top), " ".join(words), "black", ImageFont.load_default(28))
    image.paste(Image.open(photo).resize((1200, 750)), (250, 1350))
    image.save(path)
    return path


def small_photos(photo: Path, folder: Path, count: int) -> list[Path]:
    """Parts of the photo, each of its own size, about 224 pixels wide."""
    image, paths = Image.open(photo).convert("RGB"), [folder / f"{n}.jpg" for n in range(count)]
    for n, path in enumerate(paths):
        image.crop((4 * n, 2 * n, 4 * n + 216 + n % 16, 2 * n + 216 + n // 16)).save(
            path, quality=90
        )
    return paths


def ten_bit_clip(clip: Path, path: Path, is_hlg: bool = False) -> Path:
    """The clip as a phone records HDR: 10-bit HEVC, with a keyframe every second. Only with a
    phone's tags is it tone-mapped."""
    import av

    with av.open(str(clip)) as source, av.open(str(path), "w") as target:
        settings = {"preset": "ultrafast", "x265-params": "keyint=30:bitrate=8000:log-level=none"}
        stream: Any = target.add_stream("libx265", 30, settings)
        video = source.streams.video[0]
        stream.width, stream.height, stream.pix_fmt = video.width, video.height, "yuv420p10le"
        if is_hlg:
            tags = stream.codec_context
            tags.color_primaries, tags.color_trc, tags.colorspace = 9, colours.HLG, 9
        for frame in source.decode(video):
            pixels = frame.to_ndarray(
                format="rgb24"
            )  # without the source's times and picture types
            target.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        target.mux(stream.encode())
    return path
