"""Typed access to a model's JSON settings, with errors that name the file and the field."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, overload

from pyvlpre.errors import Unsupported
from pyvlpre.plan import Size, Triple, tables
from pyvlpre.plan.resampling import FILTER_CODES

_REQUIRED: Any = object()


class ConfigError(Unsupported):
    """A setting is missing or malformed."""


class Unmatched(ConfigError):
    """The settings are sound, but no family of ours follows them."""


class Normalisation(NamedTuple):
    mean: Triple | None  # None only rescales
    std: Triple | None
    scale: float = 1 / 255

    def table(self, like: str) -> tables.Table:
        if self.mean is None or self.std is None:
            return tables.rescaling(self.scale, like)
        return tables.normalisation(self.mean, self.std, like, self.scale)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _is_count(value: Any) -> bool:
    return _is_number(value) and value == int(value) and value >= 1


@dataclass(frozen=True)
class Config:
    values: Mapping[str, Any]
    origin: str
    prefix: str = ""

    def error(self, key: str, problem: str, kind: type[ConfigError] = ConfigError) -> ConfigError:
        return kind(f"{self.origin}: {self.prefix}{key} {problem}")

    def _get(self, key: str, default: Any, fits: Callable[[Any], bool], kind: str) -> Any:
        value = self.values.get(key)
        if value is None and default is _REQUIRED:
            raise self.error(key, "is missing")
        if value is not None and not fits(value):
            raise self.error(key, f"must be {kind}, not {value!r}")
        return default if value is None else value

    def has(self, key: str) -> bool:
        return self.values.get(key) is not None

    def section(self, key: str) -> "Config":
        values = self._get(key, {}, lambda it: isinstance(it, Mapping), "an object")
        return Config(values, self.origin, f"{self.prefix}{key}.")

    def text(self, key: str, default: str = _REQUIRED) -> str:
        return str(self._get(key, default, lambda it: isinstance(it, str), "a string"))

    def flag(self, key: str, default: bool) -> bool:
        return bool(self._get(key, default, lambda it: isinstance(it, bool), "true or false"))

    def number(self, key: str, default: float = _REQUIRED) -> float:
        return float(self._get(key, default, lambda it: _is_number(it) and it > 0, "positive"))

    @overload
    def count(self, key: str, default: int = ...) -> int: ...
    @overload
    def count(self, key: str, default: None) -> int | None: ...
    def count(self, key: str, default: int | None = _REQUIRED) -> int | None:
        value = self._get(key, default, _is_count, "a positive integer")
        return None if value is None else int(value)

    def size(self, key: str, default: Size) -> Size:
        if not self.has(key):
            return default
        if not isinstance(self.values[key], Mapping):
            return self.count(key), self.count(key)
        return self.section(key).count("width"), self.section(key).count("height")

    def square(self, key: str, default: int) -> int:
        width, height = self.size(key, (default, default))
        if width != height:
            raise self.error(key, "must be square", Unmatched)
        return width

    def colour(self, key: str, default: tuple[int, int, int]) -> tuple[int, int, int]:
        red, green, blue = levels = self.triple(key, default)
        if not all(level in range(256) for level in levels):
            raise self.error(key, f"must be levels from 0 to 255, not {levels}")
        return int(red), int(green), int(blue)

    def filter(self, key: str, default: str) -> str:
        code = self._get(
            key, None, lambda it: repr(it) == "0" or (_is_count(it) and it < 6), "0 to 5"
        )
        return default if code is None else FILTER_CODES[int(code)]

    def triple(self, key: str, default: Triple) -> Triple:
        def fits(value: Any) -> bool:
            listed = isinstance(value, list | tuple) and len(value) == 3
            return _is_number(value) or (listed and all(map(_is_number, value)))

        value = self._get(key, default, fits, "one number or three")
        red, green, blue = [value] * 3 if _is_number(value) else value
        return red, green, blue

    def require(self, key: str, supported: bool) -> None:
        if self.flag(key, supported) != supported:
            raise self.error(
                key, f"is {str(not supported).lower()}, which no preset has", Unmatched
            )

    def normalisation(self, mean: Triple, std: Triple, prefix: str = "") -> Normalisation:
        """From the fields that transformers' image processors share."""
        scale = self.number("rescale_factor", 1 / 255) if self.flag("do_rescale", True) else 1.0
        if not self.flag("do_normalize", True):
            return Normalisation(None, None, scale)
        if 0 in (std := self.triple(f"{prefix}image_std", std)):
            raise self.error(f"{prefix}image_std", "must not contain zero")
        return Normalisation(self.triple(f"{prefix}image_mean", mean), std, scale)


def settings_of(size: Size, filter: str, levels: Normalisation, prefix: str = "") -> dict[str, Any]:
    """The fields that transformers' image processors share."""
    settings = {
        "size": {"width": size[0], "height": size[1]},
        "resample": FILTER_CODES.index(filter),
    }
    settings |= {"image_mean": levels.mean or (0, 0, 0), "image_std": levels.std or (1, 1, 1)}
    flags = {"do_normalize": levels.mean is not None, "rescale_factor": levels.scale}
    return {prefix + key: it for key, it in settings.items()} | flags


class Checkpoint:
    """A checkpoint's JSON files, each read when it is first needed."""

    def __init__(self, name: str, read: Callable[[str], Config | None]) -> None:
        self.name, self.read = name, functools.cache(read)

    @property
    def model(self) -> Config:
        return self.read("config.json") or Config({}, self.name)

    @property
    def model_type(self) -> str:
        return self.model.text("model_type", "")

    @property
    def processor(self) -> Config:
        return self.read("processor_config.json") or Config({}, self.name)

    @property
    def images(self) -> Config:
        if config := self._part("image_processor", "preprocessor_config.json"):
            return config
        has_model = self.read("config.json")
        found = f"model_type is {self.model_type!r}" if has_model else "there is no config.json"
        raise ConfigError(f"{self.name}: {found}, and there is no preprocessor_config.json")

    @property
    def video(self) -> Config | None:
        return self._part("video_processor", "video_preprocessor_config.json")

    def _part(self, key: str, file: str) -> Config | None:
        return self.processor.section(key) if self.processor.has(key) else self.read(file)

    def require_model(self, *types: str) -> None:
        """For a processor's class that other models use in their own ways."""
        if self.model_type not in ("", *types):
            raise Unmatched(f"{self.name}: there is no preset for {self.model_type!r}")
