"""One file for each model family: sizes and options to plans. No pixels."""

from collections.abc import Callable
from dataclasses import replace

from pyvlpre.families import deepseek_vl, internvl, phi4, qwen_vl, smolvlm
from pyvlpre.families.base import Family
from pyvlpre.families.config import Config, ConfigError

PRESETS: dict[str, Family] = {
    **{f"internvl{it}": internvl.InternVL() for it in ("1.5", "2", "2.5", "3", "3.5")},
    "deepseek-vl-1.3b": deepseek_vl.SMALL,
    "deepseek-vl-7b": deepseek_vl.LARGE,
    "phi-4-multimodal": phi4.Phi4(),
    **{f"qwen{it}-vl": qwen_vl.preset(it) for it in ("2", "2.5", "3")},
    "smolvlm": smolvlm.SmolVLM(),
    "idefics3": smolvlm.SmolVLM(longest=1456, side=364, tokens_per_tile=169),
}

_QWEN_GENERATIONS = {"qwen2_vl": "2", "qwen2_5_vl": "2.5", "qwen3_vl": "3", "qwen3_vl_moe": "3"}


def from_configs(read: Callable[[str], Config | None], name: str) -> Family:
    """`read` gives one of a checkpoint's JSON files, or None where it has no such file."""
    model = read("config.json")
    model_type = model.text("model_type", "") if model else ""
    if model and model_type == "internvl_chat":
        return internvl.from_original(model)

    processor = read("processor_config.json") or Config({}, name)

    def part(key: str, file: str) -> Config | None:
        return processor.section(key) if processor.has(key) else read(file)

    images = part("image_processor", "preprocessor_config.json")
    if images is None:
        found = f"model_type is {model_type!r}" if model else "there is no config.json"
        raise ConfigError(f"{name}: {found}, and there is no preprocessor_config.json")
    kind = images.text("image_processor_type").removesuffix("Fast").removesuffix("Pil")
    kind = kind.removesuffix("ImageProcessor")
    if kind == "VLM" and model_type in ("", "multi_modality"):
        return deepseek_vl.from_original(images, processor)
    if kind in ("DeepseekVL", "DeepseekVLHybrid"):
        return deepseek_vl.from_transformers(images, processor, hybrid=kind != "DeepseekVL")
    if kind == "Phi4MM":
        return phi4.from_original(images)
    if kind == "Phi4Multimodal":
        return phi4.from_transformers(images)

    video = part("video_processor", "video_preprocessor_config.json")
    if kind == "GotOcr2" and model_type in ("", "internvl"):
        frames = internvl.from_transformers(video, processor) if video else None
        return replace(internvl.from_transformers(images, processor), video=frames)
    # Without a config of its own, transformers' video processor reads the images'.
    if kind in ("SmolVLM", "Idefics3"):
        clips = smolvlm.from_transformers(video or images, processor)
        return replace(smolvlm.from_transformers(images, processor), video=clips)
    if kind in ("Qwen2VL", "Qwen2_5_VL") and model_type in ("", *_QWEN_GENERATIONS):
        is_third = video and video.text("video_processor_type", "").startswith("Qwen3")
        generation = _QWEN_GENERATIONS.get(model_type, "3" if is_third else "2")
        pairs = qwen_vl.from_transformers(video or images, generation, video=True)
        return replace(qwen_vl.from_transformers(images, generation), video=pairs)
    raise ConfigError(f"{name}: {model_type or kind!r} is not a supported model family")
