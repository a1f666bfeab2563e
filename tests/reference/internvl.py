"""What InternVL's model card computes, with the same library calls: decord, Pillow, torchvision."""

import numpy as np
import torch
from PIL import Image
from torchvision import transforms

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def grid(width, height, side, least, most):
    sides = range(1, most + 1)
    candidates = [(c, r) for c in sides for r in sides if least <= c * r <= most]
    candidates.sort(key=lambda it: it[0] * it[1])
    errors = [abs(width / height - c / r) for c, r in candidates]
    first, *ties = (
        it for it, error in zip(candidates, errors, strict=True) if error == min(errors)
    )
    return [first, *(it for it in ties if width * height > 0.5 * side * side * it[0] * it[1])][-1]


def crops(image, side=448, most=12, least=1, thumbnail=True):
    columns, rows = grid(*image.size, side, least, most)
    stretched = image.resize((columns * side, rows * side))
    corners = [(x * side, y * side) for y in range(rows) for x in range(columns)]
    result = [stretched.crop((x, y, x + side, y + side)) for x, y in corners]
    return [*result, image.resize((side, side))] if thumbnail and len(result) > 1 else result


def tiles(image, side=448, most=12, **options):
    to_tensor = transforms.Compose(
        [
            transforms.Resize((side, side), transforms.InterpolationMode.BICUBIC),
            transforms.ToTensor(),
            transforms.Normalize(MEAN, STD),
        ]
    )
    return torch.stack([to_tensor(crop) for crop in crops(image, side, most, **options)])


def load_image(file, side=448, most=12):
    with Image.open(file) as image:
        return tiles(image.convert("RGB"), side, most)


def sample(num_frames, fps, count, bound=None):
    start, end = bound or (-100000, 100000)
    first, last = max(0, round(start * fps)), min(round(end * fps), num_frames - 1)
    gap = float(last - first) / count
    return [int(first + gap / 2 + np.round(gap * i)) for i in range(count)]


def load_video(path, bound=None, side=448, most=1, count=32):
    import decord

    reader = decord.VideoReader(str(path), ctx=decord.cpu(0), num_threads=1)
    indices = sample(len(reader), float(reader.get_avg_fps()), count, bound)
    frames = (Image.fromarray(reader[index].asnumpy()).convert("RGB") for index in indices)
    per_frame = [tiles(frame, side, most) for frame in frames]
    return torch.cat(per_frame), [len(it) for it in per_frame]
