"""Every processor class in the installed transformers' own registries, and inputs for it."""

import functools
import warnings
from typing import NamedTuple

import transformers
from transformers.models.auto import modeling_auto
from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES
from transformers.models.auto.video_processing_auto import VIDEO_PROCESSOR_MAPPING_NAMES

import pyvlpre

_TABLES = ("MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES", "MODEL_FOR_MULTIMODAL_LM_MAPPING_NAMES")
_NAMES = "CLIP Siglip Siglip2 Gemma3 LlavaNext LlavaOnevision Pixtral Llama4 Mllama Glm4v Janus"
HEADLINE = [f"{name}ImageProcessor" for name in (*_NAMES.split(), "Kimi_K25")]
# Those that the README names.
FAMILIES = (
    *("GotOcr2", "InternVL", "DeepseekVL", "DeepseekVLHybrid", "Phi4Multimodal"),
    *("Qwen2VL", "Qwen3VL", "SmolVLM", "Idefics3"),
)


class Entry(NamedTuple):
    name: str
    is_video: bool
    is_default: bool  # the class that a model gets unless Pillow's is asked for
    is_vision_language: bool

    @property
    def family(self):
        return self.name.partition("VideoProcessor" if self.is_video else "ImageProcessor")[0]

    @property
    def options(self):
        """Those without which a call with arrays would fail."""
        return {"do_sample_frames": False} if self.is_video else {}

    def make(self, **settings):
        return getattr(transformers, self.name)(**settings)


def _listed(names):
    """The default class first. Each version lists them in its own way."""
    if isinstance(names, dict):
        names = [names.get("torchvision"), names.get("pil")]
    elif isinstance(names, tuple | list):
        names = names[::-1]
    else:
        names = [names]
    return [it for it in names if it]


@functools.cache
def entries():
    language = {it for table in _TABLES for it in getattr(modeling_auto, table, ())}
    found = {}
    for registry in (IMAGE_PROCESSOR_MAPPING_NAMES, VIDEO_PROCESSOR_MAPPING_NAMES):
        for model, names in registry.items():
            for number, name in enumerate(_listed(names)):
                is_language = model in language or (name in found and found[name][3])
                is_video = registry is VIDEO_PROCESSOR_MAPPING_NAMES
                found[name] = Entry(name, is_video, not number, is_language)
    return sorted(found.values())


def outcome(call, *arguments, **options):
    """The result or the error, and the reason of each FallbackWarning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = call(*arguments, **options)
        except Exception as error:
            result = error
    ours = [str(it.message) for it in caught if it.category is pyvlpre.FallbackWarning]
    return result, [it.partition(": ")[2] for it in ours]
