"""One file for each model family: sizes and options to plans. No pixels."""

from collections.abc import Callable

from pyvlpre.families import internvl
from pyvlpre.families.base import Family
from pyvlpre.families.config import Config, ConfigError

PRESETS: dict[str, Family] = dict.fromkeys(
    ("internvl1.5", "internvl2", "internvl2.5", "internvl3", "internvl3.5"), internvl.InternVL()
)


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
    kind = images.text("image_processor_type", "").removesuffix("Fast").removesuffix("Pil")
    if model_type == "internvl" or (not model_type and kind == "GotOcr2ImageProcessor"):
        video = part("video_processor", "video_preprocessor_config.json")
        return internvl.from_transformers(processor, images, video)
    raise ConfigError(f"{name}: {model_type or kind!r} is not a supported model family")
