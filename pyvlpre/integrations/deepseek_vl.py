"""DeepSeek-VL's own processor, without the `deepseek_vl` package, for many conversations too."""

import dataclasses
import os
from collections.abc import Callable, KeysView, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from pyvlpre.backends import check_drop_in_device, nearest_backend
from pyvlpre.backends.tensors import copy, fill
from pyvlpre.errors import warn_of_fallback
from pyvlpre.families import PRESETS, deepseek_vl
from pyvlpre.families.base import plan_in
from pyvlpre.families.checkpoints import open_checkpoint
from pyvlpre.families.config import Config
from pyvlpre.media.image.pictures import AS_STORED, ImageLike, open_images, unstacked
from pyvlpre.pipeline.recipe import Recipe
from pyvlpre.pipeline.runner import Runner
from pyvlpre.pipeline.running import run
from pyvlpre.plan.items import collate

__all__ = ["VLChatProcessor"]

Conversation = Sequence[Mapping[str, Any]]


class _Fields:
    """Lets `**output` and `output["name"]` work."""

    def keys(self) -> KeysView[str]:
        return vars(self).keys()

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def __setitem__(self, key: str, value: Any) -> None:
        vars(self)[key] = value


@dataclasses.dataclass
class _One(_Fields):
    sft_format: str
    input_ids: torch.Tensor
    pixel_values: torch.Tensor
    num_image_tokens: torch.Tensor

    def __len__(self) -> int:
        return len(self.input_ids)


@dataclasses.dataclass
class _Batched(_Fields):
    sft_format: list[str]
    input_ids: torch.Tensor
    pixel_values: torch.Tensor
    attention_mask: torch.Tensor
    images_seq_mask: torch.Tensor
    images_emb_mask: torch.Tensor

    def to(self, device: str | torch.device, dtype: torch.dtype = torch.bfloat16) -> "_Batched":
        """Moves it in place, and casts the pixels."""
        for key in ("input_ids", "attention_mask", "images_seq_mask", "images_emb_mask"):
            self[key] = self[key].to(device)
        self.pixel_values = self.pixel_values.to(device, dtype)
        return self


class VLChatProcessor:
    """Has the original's call, conversation format and outputs.

    Args:
        model: The preset "deepseek-vl-1.3b" or "deepseek-vl-7b".
        tokenizer: The checkpoint's. The image tag is added to it if it lacks one.
        device: Where `pixel_values` is made.
    """

    system_prompt = (
        "You are a helpful language and vision assistant. You are able to understand the visual "
        "content that the user provides, and assist the user with a variety of tasks using natural "
        "language."
    )

    def __init__(
        self,
        model: str | deepseek_vl.DeepSeekVL,
        tokenizer: Any,
        image_tag: str = "<image_placeholder>",
        num_image_tokens: int = 576,
        add_special_token: bool = False,
        sft_format: str = "deepseek",
        *,
        device: str | torch.device = "cpu",
    ) -> None:
        family = PRESETS.get(model) if isinstance(model, str) else model
        if not isinstance(family, deepseek_vl.DeepSeekVL):
            raise ValueError(f"model must be 'deepseek-vl-1.3b' or 'deepseek-vl-7b', not {model!r}")
        self._family, self._device = family, check_drop_in_device(device)
        if image_tag not in tokenizer.get_vocab():
            tokenizer.add_tokens([image_tag], special_tokens=True)
        self.tokenizer = tokenizer
        self.image_tag = self.image_token = image_tag
        self.image_id: int = tokenizer.convert_tokens_to_ids(image_tag)
        self.num_image_tokens = num_image_tokens
        self.add_special_token = add_special_token
        self.sft_format = sft_format

    @classmethod
    def from_pretrained(
        cls,
        folder_or_hub_id: str | os.PathLike[str],
        *,
        device: str | torch.device = "cpu",
        revision: str | None = None,
        **tokenizer_options: Any,
    ) -> "VLChatProcessor":
        """From a checkpoint in the original format. Needs transformers, for the tokenizer."""
        checkpoint = open_checkpoint(folder_or_hub_id, revision)
        family, settings = deepseek_vl.from_original(checkpoint), checkpoint.processor
        return cls(
            family,
            _tokenizer(folder_or_hub_id, checkpoint.read, revision=revision, **tokenizer_options),
            settings.text("image_tag", "<image_placeholder>"),
            family.tokens_per_image,
            settings.flag("add_special_token", False),
            settings.text("sft_format", "deepseek"),
            device=device,
        )

    @property
    def pad_id(self) -> int:
        pad = self.tokenizer.pad_token_id
        return self.tokenizer.eos_token_id if pad is None else pad

    def apply_sft_template_for_multi_turn_prompts(
        self, conversations: Conversation, sft_format: str = "deepseek", system_prompt: str = ""
    ) -> str:
        turns = [(message["role"], message["content"].strip()) for message in conversations]
        if sft_format == "plain":
            return "".join(text for _, text in turns)
        if sft_format != "deepseek":
            raise ValueError(f"sft_format must be 'deepseek' or 'plain', not {sft_format!r}")
        endings = ("\n\n", "<｜end▁of▁sentence｜>")  # noqa: RUF001
        lines = (
            f"{role}: {text}{endings[n % 2]}" if text else f"{role}:"
            for n, (role, text) in enumerate(turns)
        )
        return "".join([f"{system_prompt}\n\n" if system_prompt else "", *lines]).strip()

    def __call__(
        self,
        *,
        prompt: str | Sequence[str] | None = None,
        conversations: Conversation | Sequence[Conversation] | None = None,
        images: Sequence[ImageLike] | Sequence[Sequence[ImageLike]] | None = None,
        force_batchify: bool = True,
        **_: Any,
    ) -> Any:
        """One prompt or conversation, or a list of them with a list of images for each.

        Without `images`, those that the messages name are loaded. Without `force_batchify`, a list
        gives a list.
        """
        if (prompt is None) == (conversations is None):
            raise ValueError("give either prompt or conversations")
        given: Any = conversations if prompt is None else prompt
        single = isinstance(given, str) or not given or isinstance(given[0], Mapping)
        samples = [given] if single else list(given)
        groups: Any = [images] if single else images
        if images is None:
            groups = [
                [] if prompt else [it for turn in sample for it in turn.get("images", ())]
                for sample in samples
            ]
        if len(groups) != len(samples) or not all(isinstance(it, list | tuple) for it in groups):
            raise ValueError(
                f"images must hold a list of images for each of the {len(samples)} samples"
            )

        texts = [self._text(sample) for sample in samples]
        ids = [self._token_ids(text, len(group)) for text, group in zip(texts, groups, strict=True)]
        pixels = self._pixels(groups)
        ones = [
            _One(
                text,
                it,
                row[: len(group)],
                torch.full((len(group),), self.num_image_tokens, dtype=torch.int32),
            )
            for text, it, row, group in zip(texts, ids, pixels, groups, strict=True)
        ]
        if force_batchify:
            return self._batch(ones, pixels)
        return ones[0] if single else ones

    def process_one(
        self,
        prompt: str | None = None,
        conversations: Conversation | None = None,
        images: Sequence[ImageLike] | None = None,
        **_: Any,
    ) -> Any:
        return self(prompt=prompt, conversations=conversations, images=images, force_batchify=False)

    def batchify(self, prepare_list: Sequence[Any]) -> Any:
        """Joins results that were made with `force_batchify=False`."""
        pixels = self._zeros([len(it.num_image_tokens) for it in prepare_list])
        for row, one in zip(pixels, prepare_list, strict=True):
            if count := len(one.num_image_tokens):
                copy(row[:count], one.pixel_values.to(row.dtype))
        return self._batch(prepare_list, pixels)

    def _text(self, sample: str | Conversation) -> str:
        if isinstance(sample, str):
            return sample
        return self.apply_sft_template_for_multi_turn_prompts(
            sample, self.sft_format, self.system_prompt
        )

    def _token_ids(self, text: str, num_images: int) -> torch.Tensor:
        ids = np.array(self.tokenizer.encode(text), np.int64)
        is_tag = ids == self.image_id
        if (tags := int(is_tag.sum())) != num_images:
            raise ValueError(f"the text has {tags} of {self.image_tag}, but {num_images} images")
        repeats = np.where(is_tag, self.num_image_tokens + self.add_special_token, 1)
        return torch.from_numpy(ids.repeat(repeats))

    def _zeros(self, counts: Sequence[int]) -> torch.Tensor:
        side, backend = self._family.views[0].side, nearest_backend(self._device)[0]
        shape = len(counts), max(1, *counts), 3, side, side
        return fill(backend.empty(shape, torch.float32), 0).to(self._device)

    def _pixels(self, groups: Sequence[Sequence[ImageLike]]) -> torch.Tensor:
        """[samples, most images, 3, side, side]"""
        if not any(counts := [len(group) for group in groups]):
            return self._zeros(counts)
        images = [image for group in groups for image in group]
        pictures = unstacked(open_images(images, style=AS_STORED))
        planned = Recipe(self._family).plan(pictures)
        planned = planned._replace(counts=collate(plan_in(planned.counts).items, counts))
        backend, obstacle = nearest_backend(self._device)
        if obstacle:
            warn_of_fallback(f"computes on the CPU: {obstacle}")
        return run(planned, Runner(backend)).pixels.to(self._device)

    def _batch(self, ones: Sequence[Any], pixels: torch.Tensor) -> _Batched:
        """With numpy; see Note [torch's threads]."""
        lengths = np.array([len(it.input_ids) for it in ones])
        real = np.arange(lengths.max(), 0, -1) <= lengths[:, None]  # padding is on the left
        ids = np.full(real.shape, self.pad_id, np.int64)
        ids[real] = np.concatenate([it.input_ids.cpu().numpy() for it in ones])
        counts = np.array([len(it.num_image_tokens) for it in ones])
        used = np.arange(pixels.shape[1]) < counts[:, None]
        return _Batched(
            sft_format=[it.sft_format for it in ones],
            input_ids=torch.from_numpy(ids),
            pixel_values=pixels,
            attention_mask=torch.from_numpy(real.astype(np.int64)),
            images_seq_mask=torch.from_numpy(real & (ids == self.image_id)),
            images_emb_mask=torch.from_numpy(used[..., None].repeat(self.num_image_tokens, 2)),
        )


def _tokenizer(
    checkpoint: str | os.PathLike[str], read: Callable[[str], Config | None], **options: Any
) -> Any:
    """As transformers 4 loads it. The checkpoints name Llama's class for a byte-level tokenizer,
    and version 5 may then put Llama's own rules in place of those in tokenizer.json."""
    import transformers
    from tokenizers.processors import TemplateProcessing

    config = read("tokenizer_config.json") or Config({}, "")
    if not config.text("tokenizer_class", "").startswith("Llama") or not read("tokenizer.json"):
        return transformers.AutoTokenizer.from_pretrained(checkpoint, **options)
    adds = {
        name: options.pop(f"add_{name}_token", config.flag(f"add_{name}_token", name == "bos"))
        for name in ("bos", "eos")
    }
    options.setdefault("padding_side", config.text("padding_side", "left"))
    options.setdefault("model_input_names", ["input_ids", "attention_mask"])
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(checkpoint, **options)
    first, last = ([getattr(tokenizer, f"{name}_token")] * added for name, added in adds.items())
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
        single=[*first, "$A", *last],
        pair=[*first, "$A", *last, *first, "$B", *last],
        special_tokens=[(it, tokenizer.convert_tokens_to_ids(it)) for it in {*first, *last}],
    )
    return tokenizer
