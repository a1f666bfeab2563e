"""The family that matches a processor, for lmdeploy and for the classes that cannot be traced."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from pyvlpre.errors import Unsupported
from pyvlpre.families import READERS, merging
from pyvlpre.families.checkpoints import class_name
from pyvlpre.families.config import Checkpoint, Config
from pyvlpre.families.merging import is_version_4
from pyvlpre.plan.items import BatchPlan, grouped

Data = dict[str, Any]
_TORCHVISION = {"TorchvisionBackend", "BaseImageProcessorFast", "BaseVideoProcessor"}


class ImageClass:
    """What the Pillow classes do, unless a subclass here says otherwise."""

    is_remote = False  # it comes with a checkpoint
    takes_samples = False  # lists of lists of images
    converts_late = False  # to RGB, in version 4's Pillow class
    gives_lists = False  # of pictures, unless it is asked for tensors

    def __init__(self, cls: type) -> None:
        self.name, bases = class_name(cls.__name__), {it.__name__ for it in cls.__mro__}
        self.like = "torchvision" if bases & _TORCHVISION else "pillow"
        self.is_old_pillow = self.like == "pillow" and "PilBackend" not in bases

    def family(self, processor: Any, settings: Data) -> Any:
        values = merging.as_values(processor, settings) | {"video_processor_type": self.name}
        files = [
            "preprocessor_config.json",
            *["video_preprocessor_config.json"] * ("Video" in self.name),
        ]
        configs = dict.fromkeys(files, Config(values, "the options"))
        family: Any = READERS[self.name].read(Checkpoint("the options", configs.get))
        return replace(family, like=self.like)

    def resolved(self, processor: Any, options: Data) -> tuple[Data, Any]:
        """The merged settings, and their family."""
        settings = merging.merged(processor, READERS[self.name].options, options, self.is_remote)
        return settings, self.family(processor, settings)

    def result(
        self, processor: Any, data: Data, plan: BatchPlan, settings: Data, lengths: list[int]
    ) -> Any:
        """`lengths` has the number of images in each sample."""
        import transformers

        # There are two classes of this name, and each processor's module imports one of them.
        module, wanted = sys.modules.get(type(processor).__module__), settings.get("return_tensors")
        feature = getattr(module, "BatchFeature", transformers.BatchFeature)
        return feature(self.packed(data, plan, wanted), tensor_type=wanted)

    def packed(self, data: Data, plan: BatchPlan, tensor_type: str | None) -> Data:
        listed = plan.shapes if self.gives_lists and not tensor_type else ()
        return data | {it: list(data[it]) for it in listed}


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
        if is_nearest and processor.resample:
            raise Unsupported("this class may take resample=0 for its default")
        if self.is_old_pillow:  # it has one colour for both views
            views = tuple(it._replace(fill=family.views[-1].fill) for it in family.views)
            family = replace(family, views=views)
        return replace(family, rounding="transformers-4") if is_version_4() else family


class _Phi4Remote(ImageClass):
    is_remote = True

    def family(self, processor: Any, settings: Data) -> Any:
        return super().family(processor, {"dynamic_hd": processor.dynamic_hd})


class _SmolVLM(ImageClass):
    takes_samples = converts_late = True

    def packed(self, data: Data, plan: BatchPlan, tensor_type: str | None) -> Data:
        nests = self.is_old_pillow and not tensor_type
        return {key: list(map(list, it)) for key, it in data.items()} if nests else data

    def result(
        self, processor: Any, data: Data, plan: BatchPlan, settings: Data, lengths: list[int]
    ) -> Any:
        result = super().result(processor, data, plan, settings, lengths)
        samples = grouped([(0, 0) if it.grid == (1, 1) else it.grid for it in plan.items], lengths)
        for key, axis in (("rows", 1), ("cols", 0)) if settings.get("return_row_col_info") else ():
            result[key] = [[it[axis] for it in sample] for sample in samples]
        return result


class _Qwen3Video(ImageClass):
    def family(self, processor: Any, settings: Data) -> Any:
        video = super().family(processor, settings).for_video()
        return replace(video, rounds_frames=is_version_4())


_UNUSUAL: dict[str, type[ImageClass]] = {
    "GotOcr2ImageProcessor": _GotOcr2,
    "DeepseekVLImageProcessor": _DeepSeek,
    "DeepseekVLHybridImageProcessor": _DeepSeek,
    "Phi4MMImageProcessor": _Phi4Remote,
    "Qwen3VLVideoProcessor": _Qwen3Video,
    "SmolVLMImageProcessor": _SmolVLM,
    "Idefics3ImageProcessor": _SmolVLM,
}


def adapter_for(cls: Any) -> Any:
    """None for any other class, a subclass included, since that may compute anything."""
    cls = vars(cls).get("_pyvlpre_original", cls)
    name = class_name(cls.__name__)
    adapter = _UNUSUAL.get(name, ImageClass)
    is_known = name in READERS and (adapter.is_remote or cls.__module__.startswith("transformers."))
    return adapter(cls) if is_known else None


def family_of(processor: Any, options: Data) -> Any:
    """For adapters that hold a processor but do not call it."""
    if not (adapter := adapter_for(type(processor))):
        raise Unsupported(f"{type(processor).__name__} is not a known class")
    return adapter.resolved(processor, options)[1]
