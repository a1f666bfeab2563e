"""How each library resizes, as settings of the kernels."""

import array
import platform
from collections.abc import Iterable

from pyvlpre.errors import Unsupported
from pyvlpre.plan import Size
from pyvlpre.plan.stages import SOURCE, Box, Canvas, Edges, Stage, Window
from pyvlpre.runtime.versions import release_of

FILTERS = ("bicubic", "bilinear", "lanczos", "box", "hamming", "nearest", "nearest-exact")
FILTER_CODES = ("nearest-exact", "lanczos", "bilinear", "bicubic", "box", "hamming")  # Pillow's
LIKES = ("pillow", "pillow-12.1", "pillow-12.2", "pillow-13", "torchvision")


def installed_pillow() -> str:
    version = release_of("PIL")
    if version >= (13, 0):
        return "pillow-13"
    return "pillow-12.2" if version >= (12, 2) else "pillow-12.1"


def _vertical_first(like: str, source: Size, target: Size) -> bool:
    (width, height), (new_width, new_height) = source, target
    like = installed_pillow() if like == "pillow" else like
    if like == "pillow-13":
        return height > new_height and height - new_height > 2 * (width - new_width)
    return like == "pillow-12.2" and height > new_height and height > 100 * width


def torch_has_vectors() -> bool:
    import torch  # of the plans for presets, only one rare filter needs it

    return torch.backends.cpu.get_cpu_capability().startswith("AVX")


def _kernel(filter: str, like: str, antialias: bool, target: Size) -> str:
    """The filter's name in csrc/bindings/convert.h."""
    if filter == "nearest-exact" and like == "torchvision":
        if platform.machine() != "x86_64":
            raise Unsupported("how torch rounds in nearest-exact is known only for x86-64")
        # For all but small results, torch's vector code fuses a product and a sum.
        fused = sum(target) > 128 and torch_has_vectors()
        return "nearest-exact-fused" if fused else filter
    if filter.startswith("nearest"):
        return filter if like == "torchvision" else "pillow-nearest"
    if like == "torchvision" and filter in ("box", "hamming"):
        raise Unsupported(f"torchvision has no {filter} filter")
    if not antialias and (like != "torchvision" or filter == "lanczos"):
        raise Unsupported("only torchvision's bilinear and bicubic filters can skip antialiasing")
    return filter if antialias else f"aliased-{filter}"


def edges_within(size: Size, box: Iterable[float]) -> Edges | None:
    """Pillow's `box`, in its single precision. None if that is all of the picture."""
    left, top, right, bottom = edges = tuple(array.array("f", box))
    if not (0 <= left < right <= size[0] and 0 <= top < bottom <= size[1]):
        raise Unsupported(f"the box {edges} is not a part of {size[0]}x{size[1]} pixels")
    return None if edges == (0, 0, *size) else (left, top, right, bottom)


def resample(
    source: Size,
    target: Size,
    filter: str,
    like: str,
    *windows: Window,
    input: int = SOURCE,
    region: Box | None = None,
    canvas: Canvas | None = None,
    antialias: bool = True,
    edges: Edges | None = None,
) -> Stage:
    """The stage that resizes as the library named by `like` does. `source` is a region's size."""
    precision = "torchvision" if like == "torchvision" else "pillow"
    drops_rows = filter.startswith("nearest") and target[1] < source[1]  # then any order will do
    order = drops_rows or _vertical_first(like, source, target)
    kernel = _kernel(filter, like, antialias, target)
    canvas = canvas or Canvas(target)
    return Stage(input, region, target, kernel, precision, order, canvas, windows, edges)


def resample_in_floats(
    target: Size, filter: str, antialias: bool, *windows: Window, input: int = SOURCE
) -> Stage:
    """torch's bilinear or bicubic filter, on the float32 values of each window's table.
    See Note [Float resize] in csrc/core/float_taps.h."""
    kernel = filter if antialias else f"aliased-{filter}"
    return Stage(input, None, target, kernel, "float", False, Canvas(target), windows)
