"""Clips in which it is known when there is something to see."""

import itertools
from typing import NamedTuple

import numpy as np

from tests.support.clips import RATE, picture, write_clip

KINDS = ("event", "event and clock", "walker", "lecture", "lecture and speaker")


class Scene(NamedTuple):
    path: object
    sights: list[tuple[float, float]]  # from when to when each thing is shown

    def recall(self, times):
        return np.mean([any(start <= it < end for it in times) for start, end in self.sights])


def write_scene(path, kind, seconds=60, size=(320, 192), seed=0, **options):
    """A fixed camera with noise, in which a thing of a thousandth of the picture shows for a
    second; or slides of uneven lengths that differ by a line. A clock or a speaker never rests."""
    random, (width, height) = np.random.default_rng(seed), size
    is_lecture, side = kind.startswith("lecture"), round((width * height / 1000) ** 0.5)
    starts = np.cumsum([0, *random.permutation(np.geomspace(1, 12, 10))])
    starts *= seconds / starts[-1]
    moment = random.uniform(0.1, 0.9) * seconds
    sights = list(itertools.pairwise(starts)) if is_lecture else [(moment, moment + 1)]
    left, top = (int(random.uniform(0.3, 0.7) * it) for it in size)
    ground = np.full((height, width, 3), 235) if is_lecture else picture(0, *size) // 2 + 40
    grain = random.normal(0, 2 if is_lecture else 6, (height + 64, width + 64, 1)).astype(np.int16)

    def draw(number, *_):
        frame, time = ground.astype(np.int16), number / RATE
        for line, (start, end) in enumerate(sights):
            if is_lecture and start <= time:
                y = height * (line + 2) // 13
                frame[
                    y : y + side // 2, width // 5 : width // 5 + width * (3 + line % 3) // 10 : 3
                ] = 20
            elif start <= time < end:
                x = left + int((time - start) * 3 * side) * (kind == "walker")
                frame[top : top + side, x : x + side] = 235, 220, 40
        if kind.endswith("clock"):
            for place, digit in enumerate(f"{int(time * 10):04}"):
                frame[:side, place * side : (place + 1) * side] = int(digit) * 77 % 256
        if kind.endswith("speaker"):
            frame[-height // 6 :, -width // 6 :] = picture(number, -(-width // 6), -(-height // 6))
        y, x = random.integers(64, size=2)
        return (frame + grain[y : y + height, x : x + width]).clip(0, 255).astype(np.uint8)

    options = {"group": 10 * RATE, **options}
    write_clip(path, ticks=range(seconds * RATE), size=size, draw=draw, **options)
    return Scene(path, sights)
