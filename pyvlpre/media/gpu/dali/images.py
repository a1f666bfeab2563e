"""JPEG files through DALI. Everything else goes to Pillow, as it does without DALI."""

import contextlib
from collections.abc import Sequence

import torch

from pyvlpre.errors import MediaError
from pyvlpre.media.arrays import array_pixels
from pyvlpre.media.gpu.dali import pipelines
from pyvlpre.media.image.loading import load_all
from pyvlpre.media.image.pictures import Picture, drafted
from pyvlpre.media.pixels import Arrivals, Pixels
from pyvlpre.runtime.workers import in_parallel


def is_for_dali(picture: Picture) -> bool:
    """It knows no colour profile."""
    return bool(picture.jpeg) and not picture.showing.conversion


def decoder_name(pictures: Sequence[Picture]) -> str:
    used = {"dali" if is_for_dali(picture) else "pillow" for picture in pictures}
    return "+".join(sorted(used))


def load_images(pictures: Sequence[Picture], device: torch.device) -> Arrivals:
    jpegs = [position for position, picture in enumerate(pictures) if is_for_dali(picture)]
    for start in range(0, len(jpegs), pipelines.BATCH_SIZE):
        positions = jpegs[start : start + pipelines.BATCH_SIZE]
        yield list(zip(positions, _decode([pictures[it] for it in positions], device), strict=True))
    others = [position for position, picture in enumerate(pictures) if not is_for_dali(picture)]
    with contextlib.closing(load_all([pictures[it] for it in others])) as groups:
        for group in groups:
            yield [(others[number], pixels) for number, pixels in group]


def sample_of(picture: Picture) -> pipelines.Sample:
    """DALI makes up what a damaged file lacks. So our own decoder first reads all of the file's
    data, for a picture of an eighth of the size, and raises its usual errors."""
    assert picture.jpeg
    drafted(picture, 8).load()
    with picture.jpeg[0].open() as file:
        return pipelines.Sample(file.read())


def pixels_of(picture: Picture, decoded: torch.Tensor) -> Pixels:
    assert picture.jpeg
    source, orientation = picture.jpeg
    pixels = array_pixels(decoded[0], "HWC", source.name).oriented(orientation)
    if pixels.size != picture.size:
        raise source.error("the image does not have the size that its header gave")
    return pixels


def _decode(pictures: Sequence[Picture], device: torch.device) -> list[Pixels]:
    samples = dict(in_parallel(lambda n: sample_of(pictures[n]), range(len(pictures))))
    try:
        decoded = pipelines.run(device, [samples[n] for n in range(len(pictures))])
    except pipelines.DaliError as error:
        if len(pictures) == 1:
            raise MediaError(
                f"{pictures[0].name}: DALI cannot decode the image: {error}"
            ) from error
        return [_decode([picture], device)[0] for picture in pictures]  # finds the one to blame
    return list(map(pixels_of, pictures, decoded))
