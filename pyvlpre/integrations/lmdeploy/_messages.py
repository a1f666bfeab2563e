"""Finding the media in a conversation, and putting finished pieces in their place."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pyvlpre.serving.media import Medium

_IMAGES, _VIDEOS = ("image_url", "image", "image_data"), ("video_url", "video")
_SHARED_BY_IMAGES = ("max_tiles", "max_dynamic_patch", "max_tokens")
_TOKEN = "<IMAGE_TOKEN>"

Message = dict[str, Any]


class Wanted(NamedTuple):
    name: str
    is_video: bool
    given: Any
    options: dict[str, Any]
    loading: dict[str, Any]  # the request's `media_io_kwargs` for its kind


def _has_parts(message: Message) -> bool:
    return message.get("role") in ("user", "tool") and isinstance(message.get("content"), list)


def _parts(messages: Sequence[Message]) -> Iterator[dict[str, Any]]:
    return (part for message in messages if _has_parts(message) for part in message["content"])


def _is_medium(part: dict[str, Any]) -> bool:
    return part.get("type") in _IMAGES + _VIDEOS


def wanted_media(messages: Sequence[Message], defaults: dict[str, Any]) -> list[Wanted]:
    """`defaults` holds options for all of a request's "image" and "video" parts."""
    found: list[Wanted] = []
    for part in filter(_is_medium, _parts(messages)):
        value, is_video = part.get(part["type"]), part["type"] in _VIDEOS
        beside = {key: it for key, it in part.items() if key not in ("type", part["type"])}
        options = dict(value) if isinstance(value, dict) else beside
        given = (
            (options.pop("url", None) or options.pop("data", None))
            if isinstance(value, dict)
            else value
        )
        kind = "video" if is_video else "image"
        loading = dict(defaults.get(kind) or {})
        shared = {key: it for key, it in loading.items() if is_video or key in _SHARED_BY_IMAGES}
        if options.keys() & {
            "num_frames",
            "fps",
            "indices",
            "timestamps",
        }:  # they exclude each other
            shared = {key: it for key, it in shared.items() if key not in ("num_frames", "fps")}
        name = f"{kind} {1 + sum(it.is_video == is_video for it in found)}"
        found.append(Wanted(name, is_video, given, shared | options, loading))
    return found


def with_pieces(messages: Sequence[Message], media: Sequence[Medium]) -> list[Message]:
    """A video of separate frames becomes `Frame1: <image>` and so on. Where the text places the
    images itself, the video's one token becomes those lines."""
    framed = [it.recipe.sampling is not None and not it.whole for it in media]
    texts = [
        it["content"]
        for it in messages
        if it["role"] == "user" and isinstance(it.get("content"), str)
    ]
    texts += [part["text"] for part in _parts(messages) if part.get("type") == "text"]
    placed = sum(text.count(_TOKEN) for text in texts) if any(framed) else 0
    if placed and placed != len(media):
        raise ValueError(
            f"the text has {placed} of {_TOKEN}; it needs one for each image and video, or none"
        )
    tokens = iter(
        "".join(f"Frame{n}: {_TOKEN}\n" for n, _ in enumerate(it.pieces, 1)) if frames else _TOKEN
        for it, frames in zip(media, framed, strict=True)
    )
    remaining = zip(media, framed, strict=True)

    def expanded(text: str) -> str:
        first, *rest = text.split(_TOKEN) if placed else [text]
        return first + "".join(next(tokens) + it for it in rest)

    def replaced(part: dict[str, Any]) -> Iterator[dict[str, Any]]:
        if not _is_medium(part):
            yield {**part, "text": expanded(part["text"])} if placed and "text" in part else part
            return
        medium, frames = next(remaining)
        for number, piece in enumerate(medium.pieces, 1):
            if frames and not placed:
                yield {"type": "text", "text": f"Frame{number}: "}
            # lmdeploy passes such a part through unread, and its fields override the type.
            kind = "video" if medium.whole else "image"
            yield {"type": "image_data", "image_data": {"data": piece, "type": kind}}

    def rewritten(message: Message) -> Message:
        if _has_parts(message):
            return {
                **message,
                "content": [it for part in message["content"] for it in replaced(part)],
            }
        is_text = message["role"] == "user" and isinstance(message.get("content"), str)
        return {**message, "content": expanded(message["content"])} if is_text else message

    return [rewritten(message) for message in messages]
