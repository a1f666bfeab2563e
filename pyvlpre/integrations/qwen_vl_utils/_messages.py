"""From conversations to the images and videos that a processor takes."""

from collections.abc import Mapping, Sequence
from typing import Any

from pyvlpre.integrations.qwen_vl_utils._images import fetch_images
from pyvlpre.integrations.qwen_vl_utils._videos import fetch_video

_KINDS = ("image", "image_url", "video")


def extract_vision_info(conversations: Sequence[Any]) -> list[dict[str, Any]]:
    """The elements for images and videos, in one conversation or in a list of them."""
    is_one = any(isinstance(it, Mapping) for it in conversations[:1])
    messages = conversations if is_one else [it for own in conversations for it in own]
    contents = [it["content"] for it in messages if isinstance(it["content"], list)]
    return [it for content in contents for it in content if _is_visual(it)]


def _is_visual(element: Any) -> bool:
    if not isinstance(element, Mapping):
        kind = type(element).__name__
        raise TypeError(f"a message's content must be a text or a list of dicts, not of {kind}")
    return element.get("type") in _KINDS or any(it in element for it in _KINDS)


def process_vision_info(
    conversations: Sequence[Any],
    return_video_kwargs: bool = False,
    return_video_metadata: bool = False,
    image_patch_size: int = 14,
) -> tuple[Any, ...]:
    """Returns the images and the videos, each as a list or None, resized for the model.

    Args:
        return_video_kwargs: Adds a third result, the options for the processor's call.
        return_video_metadata: Makes each video a pair of its frames and its metadata.
    """
    stills, clips = [], []
    for element in extract_vision_info(conversations):
        if "image" in element or "image_url" in element:
            stills.append(element)
        elif "video" in element:
            clips.append(element)
        else:
            raise ValueError(
                f"an element with {list(element)} has none of the keys image, image_url and video"
            )
    images = fetch_images(stills, image_patch_size)
    videos = [fetch_video(it, image_patch_size, True, return_video_metadata) for it in clips]
    results = images or None, [video for video, _ in videos] or None
    rates = {} if return_video_metadata else {"fps": [rate for _, rate in videos]}
    return (*results, {"do_sample_frames": False, **rates}) if return_video_kwargs else results
