"""lmdeploy's vision models, told how to ask for pixels and how to hand finished ones on."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from lmdeploy.vl.model import deepseek, internvl, internvl3_hf, qwen2, qwen3
from lmdeploy.vl.model.preprocess_utils import get_override_size
from PIL import Image

from pyvlpre.errors import finite_number
from pyvlpre.families.base import Clip, Family
from pyvlpre.families.internvl import InternVL
from pyvlpre.families.qwen_vl import QwenVL
from pyvlpre.integrations.deepseek_vl import VLChatProcessor
from pyvlpre.pipeline.recipe import Recipe
from pyvlpre.pipeline.sampling import Sampling
from pyvlpre.processors.matching import family_of
from pyvlpre.serving.media import Piece

Options = Mapping[str, Any]

_DETAILS = {"low": 6, "medium": 12, "high": 24}


def _stock_tile_limit(options: Options) -> int | None:
    limit = options.get("max_dynamic_patch")
    return limit if isinstance(limit, int) else _DETAILS.get(str(options.get("detail")))


class Served:
    """Comes before lmdeploy's class. Requests that carry no finished pieces still go to that."""

    is_served = True
    has_stock_path = True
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

    def item(self, piece: Piece) -> dict[str, Any]:
        counts = {"image_tokens": piece.tokens, "image_token_id": self.image_token_id}
        return {"pixel_values": piece.pixels, **counts, "image_size": piece.size}

    def pieces(self, messages: list[Any]) -> list[Piece]:
        found = self.collect_multimodal_items(messages)  # type: ignore[attr-defined]
        return [data for _, data, _ in found if isinstance(data, Piece)]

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
        return self.recipe(self.family, options, tiles, Sampling.among(options))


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
    def build_preprocessor(self, *arguments: Any, **options: Any) -> None:
        super().build_preprocessor(*arguments, **options)
        family = family_of(self.processor.image_processor, {"crop_to_patches": True})
        # `original` gives the model card's sampling.
        self.family = replace(family, tokens_per_tile=self.image_tokens_per_patch, original=True)

    def item(self, piece: Piece) -> dict[str, Any]:
        return {key: it for key, it in super().item(piece).items() if key != "image_size"}


class DeepSeekVisionModel(Served, deepseek.DeepSeekVisionModel):  # type: ignore[misc]
    has_stock_path = False  # that needs the deepseek_vl package
    casts = False

    def build_preprocessor(self, trust_remote_code: bool = False) -> None:
        processor = VLChatProcessor.from_pretrained(
            self.model_path, trust_remote_code=trust_remote_code
        )
        self.image_token_id, self.family = processor.image_id, processor._family


class Qwen2VLModel(Served, qwen2.Qwen2VLModel):  # type: ignore[misc]
    casts = False

    def image_recipe(self, options: Options, processor_options: Options) -> Recipe:
        bounds = {key: options[key] for key in ("min_pixels", "max_pixels") if key in options}
        family = family_of(self.processor.image_processor, bounds)
        return self.recipe(family, options)

    def item(self, piece: Piece) -> dict[str, Any]:
        grid = torch.tensor(piece.inputs["image_grid_thw"])
        return super().item(piece) | {
            "image_grid_thw": grid,
            "image_tokens": torch.tensor([piece.tokens]),
        }


@dataclass(frozen=True)
class _SampledAsInLmdeploy(QwenVL):
    fps: float = -1

    def sample(self, clip: Clip, num_frames: int | None) -> list[int]:
        count = min(num_frames or 32, clip.length)
        if self.fps > 0:
            count = max(1, min(count, int(clip.length / clip.fps * self.fps)))
        return np.linspace(clip.first, clip.last, count, dtype=int).tolist()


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
        settings = vars(family_of(part, self._size(part, processor_options.get("video"))))
        family = _SampledAsInLmdeploy(**settings, fps=finite_number("fps", options.get("fps", -1)))
        return self.recipe(family, options, None, Sampling.among({**options, "fps": None}))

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

    def _answering(self, images: list[Piece], videos: list[Piece]) -> Any:
        from transformers.video_utils import VideoMetadata

        def result(pieces: list[Piece], pixels: str, grid: str) -> dict[str, Any]:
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


MODELS = (
    InternVLVisionModel,
    InternVL3VisionModel,
    DeepSeekVisionModel,
    Qwen2VLModel,
    Qwen3VLModel,
)
