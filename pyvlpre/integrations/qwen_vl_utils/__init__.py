"""The functions of qwen-vl-utils 0.0.14, with its signatures and its results."""

from pyvlpre.integrations.qwen_vl_utils._images import fetch_image
from pyvlpre.integrations.qwen_vl_utils._messages import extract_vision_info, process_vision_info
from pyvlpre.integrations.qwen_vl_utils._sizes import smart_resize
from pyvlpre.integrations.qwen_vl_utils._videos import fetch_video

__all__ = [
    "extract_vision_info",
    "fetch_image",
    "fetch_video",
    "process_vision_info",
    "smart_resize",
]
