"""Makes lmdeploy prepare its images and videos with pyvlpre."""

import torch

from pyvlpre.backends import check_device, cuda
from pyvlpre.errors import positive_int, warn_of_fallback
from pyvlpre.integrations._compatibility import check

__all__ = ["install"]

_PROCESSOR = "lmdeploy.serve.processors.multimodal:MultimodalProcessor"
_NEEDED = {
    f"{_PROCESSOR}._get_multimodal_prompt_input": "messages media_io_kwargs mm_processor_kwargs",
    f"{_PROCESSOR}.__init__": "vl_encoder backend allowed_media_domains",
    "lmdeploy.serve.core.exceptions:RequestError": "code message",
    "lmdeploy.serve.core.vl_async_engine:VLAsyncEngine.__init__": "backend_config",
    "lmdeploy.vl.media.connection:load_from_url": "url media_io allowed_media_domains",
    "lmdeploy.vl.media.image:ImageMediaIO.load_base64": "media_type data",
    "lmdeploy.vl.media.video:VideoMediaIO.load_base64": "media_type data",
    "lmdeploy.vl.media.video_loader:VideoLoader.smart_nframes": "num_frames fps duration",
    "lmdeploy.vl.model.base:VisionModel.preprocess": "messages input_prompt mm_processor_kwargs",
    "lmdeploy.vl.model.base:VisionModel.collect_multimodal_items": "messages",
    "lmdeploy.vl.model.base:VisionModel.set_mm_feature_dtype": "dtype",
    "lmdeploy.vl.model.builder:VISION_MODELS.register_module": "name force",
    "lmdeploy.vl.model.deepseek:DeepSeekVisionModel.build_preprocessor": "self",
    "lmdeploy.vl.model.internvl:InternVLVisionModel._preprocess_v1_5": "image params",
    "lmdeploy.vl.model.internvl3_hf:InternVL3VisionModel.preprocess": "messages",
    "lmdeploy.vl.model.preprocess_utils:get_override_size": "processor mm_processor_kwargs",
    "lmdeploy.vl.model.qwen2:Qwen2VLModel.preprocess": "messages",
    "lmdeploy.vl.model.qwen3:Qwen3VLModel.preprocess": "input_prompt",
}


def install(device: str | torch.device = "cpu", cache_bytes: int = 1 << 30) -> None:
    """Call it before building a pipeline or a server. Calling it again changes the settings.

    Args:
        device: Where the pixels are computed.
        cache_bytes: How much to keep of recent results. 0 keeps nothing.
    """
    try:
        checked = check_device(device)
    except cuda.NoKernelsError as error:
        warn_of_fallback(f"computes on the CPU: {error}")
        checked = torch.device("cpu")
    if cache_bytes != 0:
        positive_int("cache_bytes", cache_bytes)
    _check()
    from pyvlpre.integrations.lmdeploy import _hooks

    _hooks.install(checked, cache_bytes)


def _check() -> None:
    check("lmdeploy", "0.18", _NEEDED)
