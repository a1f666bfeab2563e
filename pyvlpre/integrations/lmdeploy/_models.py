"""lmdeploy's vision models, told how to ask for pixels and how to hand finished ones on."""

import contextlib
import copy
import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from lmdeploy.vl.model import deepseek, internvl, internvl3_hf, qwen2, qwen3
from lmdeploy.vl.model.preprocess_utils import get_override_size
from PIL import Image

from pyvlpre.backends.tensors import joined
from pyvlpre.families.base import Family, plan_in
from pyvlpre.families.internvl import InternVL
from pyvlpre.families.matching import family_of
from pyvlpre.integrations.lmdeploy._sampling import AsLmdeploy, AsTheModel
from pyvlpre.pipeline.recipe import Recipe
from pyvlpre.pipeline.sampling import Sampling
from pyvlpre.processors.accelerating import accelerate
from pyvlpre.processors.parts import without_decoding
from pyvlpre.serving.media import Finished, Medium

Options = Mapping[str, Any]

_DETAILS = {"low": 6, "medium": 12, "high": 24}


def _stock_tile_limit(options: Options) -> int | None:
    limit = options.get("max_dynamic_patch")
    return limit if isinstance(limit, int) else _DETAILS.get(str(options.get("detail")))


class Accelerated:
    """Comes before lmdeploy's class, and accelerates whichever processors that has loaded."""

    accelerates = True  # the switch sees to those itself

    def build_preprocessor(self, *arguments: Any, **options: Any) -> None:
        super().build_preprocessor(*arguments, **options)  # type: ignore[misc]
        for name, it in vars(self).items() if self.accelerates else ():
            with contextlib.suppress(TypeError):  # it is something else
                vars(self)[name] = accelerate(it)


class Served(Accelerated):
    """A model whose media we open ourselves, and hand to lmdeploy as finished pieces."""

    is_served = True
    takes_clips = False  # otherwise a video is an image for each frame
    casts = True  # otherwise the pixels stay float32
    family: Any
    hf_config: Any
    image_token_id: int
    mm_feature_dtype: torch.dtype | None
    processor: Any

    def image_recipe(self, options: Options, processor_options: Options) -> Recipe:
        return self.recipe(self.family, options)

    def video_recipe(self, options: Options, processor_options: Options) -> Recipe:
        raise ValueError("this model takes no video_url in lmdeploy; send frames as images")

    def recipe(
        self, family: Family, options: Options, tiles: Any = None, frames: Sampling | None = None
    ) -> Recipe:
        tiles = tiles if options.get("max_tiles") is None else options["max_tiles"]
        dtype = (self.casts and self.mm_feature_dtype) or torch.float32
        return Recipe.checked(family, dtype, tiles, options.get("max_tokens"), frames)

    def differs(self, medium: Medium, processor_options: Options) -> bool:
        """Whether lmdeploy's processor would plan the opened medium in another way."""
        return False

    def by_stock(self, part: dict[str, Any], processor_options: Options) -> Finished:
        """What lmdeploy's own code makes of one decoded part of a message."""
        messages = super().preprocess([{"role": "user", "content": [part]}])  # type: ignore[misc]
        (item,) = messages[-1]["content"]
        tokens, size = int(item["image_tokens"]), item.get("image_size")
        return Finished(item["pixel_values"], tokens, size, dict(item), b"")

    def item(self, piece: Finished) -> dict[str, Any]:
        counts = {"image_tokens": piece.tokens, "image_token_id": self.image_token_id}
        return {"pixel_values": piece.pixels, **counts, "image_size": piece.size}

    def pieces(self, messages: list[Any]) -> list[Finished]:
        found = self.collect_multimodal_items(messages)  # type: ignore[attr-defined]
        return [data for _, data, _ in found if isinstance(data, Finished)]

    def preprocess(self, messages: list[Any]) -> Any:
        if not (pieces := self.pieces(messages)):
            return super().preprocess(messages)  # type: ignore[misc]
        items = [
            self.item(it) | ({"fingerprint": it.fingerprint} if it.fingerprint else {})
            for it in pieces
        ]
        return [*messages, {"role": "preprocess", "content": items}]


class _InternVL(Served):
    def video_recipe(self, options: Options, processor_options: Options) -> Recipe:
        tiles = _stock_tile_limit(options)
        return self.recipe(self.family, options, tiles, AsTheModel.among(options))


class InternVLVisionModel(_InternVL, internvl.InternVLVisionModel):  # type: ignore[misc]
    def build_preprocessor(self, *arguments: Any, **options: Any) -> None:
        super().build_preprocessor(*arguments, **options)
        self.is_served = hasattr(self, "transform")  # before version 1.5 it used CLIP's processor
        if self.is_served:
            config, side = self.hf_config, self.vision_config.image_size
            self.family = InternVL(
                tile=(side, side),
                min_tiles=config.min_dynamic_patch,
                max_tiles=config.max_dynamic_patch,
                thumbnail=config.use_thumbnail,
                tokens_per_tile=self.image_tokens_per_patch,
            )

    def image_recipe(self, options: Options, processor_options: Options) -> Recipe:
        return self.recipe(self.family, options, _stock_tile_limit(options))


class InternVL3VisionModel(_InternVL, internvl3_hf.InternVL3VisionModel):  # type: ignore[misc]
    @functools.cached_property
    def family(self) -> Family:  # type: ignore[override]
        family = family_of(self.processor.image_processor, {"crop_to_patches": True})
        # `original` gives the model card's sampling.
        return replace(family, tokens_per_tile=self.image_tokens_per_patch, original=True)

    def item(self, piece: Finished) -> dict[str, Any]:
        return {key: it for key, it in super().item(piece).items() if key != "image_size"}


class DeepSeekVisionModel(deepseek.DeepSeekVisionModel):  # type: ignore[misc]
    def build_preprocessor(self, *arguments: Any, **options: Any) -> None:
        if not self.with_llm:  # which is for quantising it
            raise ValueError(
                f"{self.model_path} is DeepSeek-VL, which lmdeploy 0.18 cannot serve: neither of "
                "its engines knows the architecture MultiModalityCausalLM"
            )
        super().build_preprocessor(*arguments, **options)


class Qwen2VLModel(Served, qwen2.Qwen2VLModel):  # type: ignore[misc]
    casts = False

    def image_recipe(self, options: Options, processor_options: Options) -> Recipe:
        bounds = {key: options[key] for key in ("min_pixels", "max_pixels") if key in options}
        family = family_of(self.processor.image_processor, bounds)
        return self.recipe(family, options)

    def item(self, piece: Finished) -> dict[str, Any]:
        grid = torch.tensor(piece.inputs["image_grid_thw"].tolist())
        return super().item(piece) | {
            "image_grid_thw": grid,
            "image_tokens": torch.tensor([piece.tokens]),
        }


class _Answering:
    """Stands in for an image or video processor whose result is already known."""

    def __init__(self, real: Any, result: dict[str, Any]) -> None:
        self._real, self._result = real, result

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def __call__(self, *_: Any, **__: Any) -> Any:
        from transformers import BatchFeature

        return BatchFeature(self._result)


class Qwen3VLModel(Served, qwen3.Qwen3VLModel):  # type: ignore[misc]
    takes_clips = True

    def _size(self, part: Any, options: Options | None) -> dict[str, Any]:
        return {"size": size} if (size := get_override_size(part, options)) else {}

    def image_recipe(self, options: Options, processor_options: Options) -> Recipe:
        part = self.processor.image_processor
        family = family_of(part, self._size(part, processor_options.get("image")))
        return self.recipe(family, options)

    def video_recipe(self, options: Options, processor_options: Options) -> Recipe:
        part = self.processor.video_processor
        family = family_of(part, self._size(part, processor_options.get("video")))
        return self.recipe(family, options, None, AsLmdeploy.among(options))

    def differs(self, medium: Medium, processor_options: Options) -> bool:
        """The rule for the size of a video's frames changes between versions of transformers."""
        if not medium.whole:
            return False
        part, (item,) = self.processor.video_processor, plan_in(medium.planned.counts).items
        frames = np.broadcast_to(np.uint8(0), (len(item.plans), *item.plans[0].size[::-1], 3))
        options = self._size(part, processor_options.get("video")) | {"do_resize": True}
        part = part if hasattr(part, "_pyvlpre_original") else accelerate(part)
        theirs = without_decoding(part, lambda it: it([frames], do_sample_frames=False, **options))
        return theirs["video_grid_thw"].tolist() != item.inputs["video_grid_thw"].tolist()

    def by_stock(self, part: dict[str, Any], processor_options: Options) -> Finished:
        kind = "video" if part["type"] == "video" else "image"
        prompt = self.vision_start_token + getattr(self, f"{kind}_token") + self.vision_end_token
        metadata = {"video_metadata": copy.deepcopy(part.get("video_metadata"))}
        messages = [{"role": "user", "content": [part]}]
        items = qwen3.Qwen3VLModel.preprocess(self, messages, prompt, processor_options)[
            "multimodal"
        ]
        name = "pixel_values_videos" if kind == "video" else "pixel_values"
        grid = torch.tensor([[len(items), *items[0][f"{kind}_grid_thw"][1:]]])
        tokens = sum(it["offset"][1] - it["offset"][0] for it in items)
        pixels = joined([it[name] for it in items])
        return Finished(pixels, tokens, (0, 0), {f"{kind}_grid_thw": grid, **metadata}, b"")

    def preprocess(  # type: ignore[override]
        self, messages: list[Any], input_prompt: Any, mm_processor_kwargs: Any = None
    ) -> Any:
        """The stock code lays out the tokens, over pixel tensors that have no columns."""
        stock = qwen3.Qwen3VLModel.preprocess
        if not (pieces := self.pieces(messages)):
            return stock(self, messages, input_prompt, mm_processor_kwargs)
        images = [it for it in pieces if "image_grid_thw" in it.inputs]
        videos = [it for it in pieces if "video_grid_thw" in it.inputs]
        stand_ins = [{"type": "image", "data": Image.new("RGB", (1, 1))} for _ in images]
        blank = {"type": "video", "data": np.zeros((2, 5, 5, 3), np.uint8)}
        stand_ins += [blank | {"video_metadata": it.inputs["video_metadata"]} for it in videos]
        model = copy.copy(self)
        model.processor = self._answering(images, videos)
        result = stock(model, [{"role": "user", "content": stand_ins}], input_prompt)

        # A video becomes an item for each pair of frames.
        pairs = (
            pair.clone()
            for it in videos
            for pair in it.pixels.chunk(int(it.inputs["video_grid_thw"][0, 0]))
        )
        finished = {"pixel_values": (it.pixels for it in images), "pixel_values_videos": pairs}
        for item in result["multimodal"]:
            for key in finished.keys() & item.keys():
                item[key] = next(finished[key])
        return result

    def _answering(self, images: list[Finished], videos: list[Finished]) -> Any:
        from transformers.video_utils import VideoMetadata

        def result(pieces: list[Finished], pixels: str, grid: str) -> dict[str, Any]:
            grids = torch.tensor([it.inputs[grid][0].tolist() for it in pieces])
            return {pixels: torch.empty(sum(len(it.pixels) for it in pieces), 0), grid: grids}

        metadata = [VideoMetadata(**copy.deepcopy(it.inputs["video_metadata"])) for it in videos]
        processor = copy.copy(self.processor)
        stills = result(images, "pixel_values", "image_grid_thw")
        processor.image_processor = _Answering(processor.image_processor, stills)
        clips = result(videos, "pixel_values_videos", "video_grid_thw")
        clips["video_metadata"] = metadata
        processor.video_processor = _Answering(processor.video_processor, clips)
        return processor


_OWN = (InternVLVisionModel, InternVL3VisionModel, DeepSeekVisionModel, Qwen2VLModel, Qwen3VLModel)


@functools.cache
def replacement_for(model: type) -> type:
    """For a class in lmdeploy's registry."""
    if own := [it for it in _OWN if model in (it, it.__bases__[-1])]:
        return own[0]
    if issubclass(model, Accelerated):
        return model
    return type(model.__name__, (Accelerated, model), {"__module__": __name__})
