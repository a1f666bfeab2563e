"""Each of transformers' classes: its family, and the ways in which it departs from the usual."""

import contextlib
import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pyvlpre.backends.tensors import fill, joined
from pyvlpre.errors import Unsupported
from pyvlpre.families import READERS
from pyvlpre.families.checkpoints import class_name
from pyvlpre.families.config import Checkpoint, Config
from pyvlpre.integrations.transformers import _options
from pyvlpre.integrations.transformers._options import BICUBIC, BILINEAR, LANCZOS, is_version_4
from pyvlpre.plan.items import BatchPlan, grouped

Data = dict[str, Any]
_TORCHVISION = {"TorchvisionBackend", "BaseImageProcessorFast", "BaseVideoProcessor"}


class _Class:
    is_remote = False  # it comes with a checkpoint
    lacks_lanczos_in_4 = False
    options = ""
    files: tuple[str, ...] = ("preprocessor_config.json",)  # those that its settings stand for

    def __init__(self, cls: type) -> None:
        self.name, bases = class_name(cls.__name__), {it.__name__ for it in cls.__mro__}
        self.uses_torchvision = bool(bases & _TORCHVISION)
        self.is_old_pillow = is_version_4() and not self.uses_torchvision

    def merged(self, processor: Any, options: Data) -> Data:
        own = f"{READERS[self.name].options} {self.options}"
        return _options.merged(processor, own, options, self.is_remote)

    def family(self, processor: Any, settings: Data) -> Any:
        values = _options.as_values(processor, settings) | {"video_processor_type": self.name}
        if self.uses_torchvision:
            filters = {key: it for key, it in values.items() if key.endswith("resample")}
            works = _options.has_lanczos(processor, list(filters.values()))
            if not works or (self.lacks_lanczos_in_4 and is_version_4()):
                values |= {key: BICUBIC for key, it in filters.items() if it == LANCZOS}
        files = dict.fromkeys(self.files, Config(values, "the options"))
        family: Any = READERS[self.name].read(Checkpoint("the options", files.get))
        return replace(family, like="torchvision" if self.uses_torchvision else "pillow")


class ImageClass(_Class):
    """It also serves a family's classes that are not listed below."""

    takes_samples = False  # lists of lists of images
    converts_late = False  # to RGB, in version 4's Pillow class
    gives_lists = False  # of pictures, unless it is asked for tensors
    _last: tuple[Any, tuple[Data, Any]] | None = None

    def resolved(self, processor: Any, options: Data) -> tuple[Data, Any]:
        """The merged settings and their family. For a small image, finding them again would take a
        fifth of the call, so each class remembers its last."""
        asked, last = (vars(processor), options), self._last
        with contextlib.suppress(ValueError, RuntimeError):  # arrays do not compare to one truth
            if last and last[0] == asked:
                return last[1]
        settings = copy.deepcopy(self.merged(processor, options))
        result = settings, self.family(processor, settings)
        self._last = copy.deepcopy(asked), result
        return result

    def packed(self, data: Data, plan: BatchPlan, tensor_type: str | None) -> Data:
        """What the class hands to `BatchFeature`."""
        listed = plan.shapes if self.gives_lists and not tensor_type else ()
        return data | {it: list(data[it]) for it in listed}

    def notes(self, settings: Data, plan: BatchPlan, counts: list[int]) -> Data:
        """What it adds afterwards."""
        return {}


class _GotOcr2(ImageClass):
    gives_lists = True

    def family(self, processor: Any, settings: Data) -> Any:
        family = super().family(processor, settings)
        if family.min_tiles > family.max_tiles:
            raise Unsupported("min_patches is over max_patches")
        family = family if settings.get("crop_to_patches") else family.with_detail(1)
        ignores_resample = self.is_old_pillow and family.max_tiles > 1
        return replace(family, filter="bicubic") if ignores_resample else family

    def packed(self, data: Data, plan: BatchPlan, tensor_type: str | None) -> Data:
        counts = (np.array if self.is_old_pillow and not tensor_type else list)(plan.num_tiles)
        return super().packed(data, plan, tensor_type) | {"num_patches": counts}


class _DeepSeek(ImageClass):
    gives_lists = True

    def family(self, processor: Any, settings: Data) -> Any:
        family = super().family(processor, settings)
        is_nearest = any(it.filter == "nearest-exact" for it in family.views)
        if is_nearest and processor.resample and not self.uses_torchvision:
            raise Unsupported("this class may take resample=0 for its default")
        if self.is_old_pillow:  # it has one colour for both views
            views = tuple(it._replace(fill=family.views[-1].fill) for it in family.views)
            family = replace(family, views=views)
        return replace(family, rounding="transformers-4") if is_version_4() else family


class _Phi4(ImageClass):
    def family(self, processor: Any, settings: Data) -> Any:
        _options.has_lanczos(processor, [BILINEAR])  # for its tiles, whatever it is told
        return super().family(processor, settings)


class _Phi4Remote(ImageClass):
    is_remote = True

    def family(self, processor: Any, settings: Data) -> Any:
        return super().family(processor, {"dynamic_hd": processor.dynamic_hd})


class _SmolVLM(ImageClass):
    takes_samples = converts_late = lacks_lanczos_in_4 = True

    def packed(self, data: Data, plan: BatchPlan, tensor_type: str | None) -> Data:
        nests = self.is_old_pillow and not tensor_type
        return {key: list(map(list, it)) for key, it in data.items()} if nests else data

    def notes(self, settings: Data, plan: BatchPlan, counts: list[int]) -> Data:
        grids = [(0, 0) if it.grid == (1, 1) else it.grid for it in plan.items]
        samples = grouped(grids, counts)
        axes = {"rows": 1, "cols": 0} if settings.get("return_row_col_info") else {}
        return {key: [[it[n] for it in sample] for sample in samples] for key, n in axes.items()}


class VideoClass(_Class):
    options = "do_sample_frames video_metadata fps num_frames return_metadata"
    files = ("preprocessor_config.json", "video_preprocessor_config.json")

    def family(self, processor: Any, settings: Data) -> Any:
        return super().family(processor, settings).for_video()

    def fewest_frames(self, family: Any) -> int:
        return 1

    def joined(self, videos: Sequence[Data], tensor_type: str | None) -> Data:
        return {key: joined([it[key] for it in videos]) for key in videos[0]}


class _InternVLVideo(VideoClass):
    def joined(self, videos: Sequence[Data], tensor_type: str | None) -> Data:
        clips = [it["pixel_values"] for it in videos]
        if tensor_type and len({it.shape for it in clips}) > 1:
            raise Unsupported("the videos differ in length")
        return {"pixel_values_videos": joined([it[None] for it in clips]) if tensor_type else clips}


class _Qwen3Video(VideoClass):
    def family(self, processor: Any, settings: Data) -> Any:
        return replace(super().family(processor, settings), rounds_frames=is_version_4())

    def fewest_frames(self, family: Any) -> int:
        return family.temporal


class _SmolVLMVideo(VideoClass):
    lacks_lanczos_in_4 = True

    def family(self, processor: Any, settings: Data) -> Any:
        if not settings.get("do_resize"):
            raise Unsupported("do_resize is false, which is not supported")
        own = {"max_image_size": processor.max_image_size, "fps": None, "num_frames": None}
        return super().family(processor, settings | own)  # it takes no tile size from the call

    def joined(self, videos: Sequence[Data], tensor_type: str | None) -> Data:
        lengths, data = [it["pixel_values"].shape[1] for it in videos], Data()
        if len(set(lengths)) > 1 and is_version_4():
            raise Unsupported("the videos differ in length")
        for key, filler in (("pixel_values", 0), ("pixel_attention_mask", 1)):
            rows = [it[key] for it in videos]
            for n, row in enumerate(rows):
                if missing := max(lengths) - lengths[n]:
                    padding = fill(row.new_empty((1, missing, *row.shape[2:])), filler)
                    rows[n] = joined([row, padding], 1)
            data[key] = joined(rows) if tensor_type else [row[0] for row in rows]
        return data


_UNUSUAL: dict[str, type[_Class]] = {
    "GotOcr2ImageProcessor": _GotOcr2,
    "InternVLVideoProcessor": _InternVLVideo,
    "DeepseekVLImageProcessor": _DeepSeek,
    "DeepseekVLHybridImageProcessor": _DeepSeek,
    "Phi4MultimodalImageProcessor": _Phi4,
    "Phi4MMImageProcessor": _Phi4Remote,
    "Qwen3VLVideoProcessor": _Qwen3Video,
    "SmolVLMImageProcessor": _SmolVLM,
    "Idefics3ImageProcessor": _SmolVLM,
    "SmolVLMVideoProcessor": _SmolVLMVideo,
}
NAMES = [it for it in READERS if READERS[it].options or it in _UNUSUAL]


def adapter_for(cls: type) -> Any:
    """None for any other class, a subclass included, since that may compute anything."""
    cls = vars(cls).get("_pyvlpre_original", cls)
    name = class_name(cls.__name__)
    adapter = _UNUSUAL.get(name, VideoClass if name.endswith("VideoProcessor") else ImageClass)
    is_known = name in READERS and (adapter.is_remote or cls.__module__.startswith("transformers."))
    return adapter(cls) if is_known else None


def family_of(processor: Any, options: Data) -> Any:
    """For adapters that hold a processor but do not call it."""
    if not (adapter := adapter_for(type(processor))):
        raise Unsupported(f"{type(processor).__name__} is not a known class")
    return adapter.family(processor, adapter.merged(processor, options))
