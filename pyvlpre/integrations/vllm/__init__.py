"""The plug-in that vLLM loads in each of its processes. `PYVLPRE_VLLM=1` switches it on."""

import os

__all__: list[str] = []

_INTERNVL = "vllm.transformers_utils.processors.internvl"
_OPENCV = "vllm.multimodal.video_decoders.opencv:OpenCVVideoBackendMixin"
_TILING = "input_size min_num max_num use_thumbnail do_normalize? ."
_NEEDED = {
    "vllm.multimodal.media.image:ImageMediaIO.__init__": "image_mode",
    "vllm.multimodal.media.image:ImageMediaIO.load_bytes": "data .",
    "vllm.multimodal.media.image:normalize_image": "image .",
    "vllm.multimodal.parse:normalize_image": "image .",
    "vllm.multimodal.processing.context:InputProcessingContext.call_hf_processor": "hf_processor",
    "vllm.transformers_utils.processor:cached_get_image_processor": "processor_name",
    "vllm.transformers_utils.processor:cached_get_processor": "processor_name",
    "vllm.transformers_utils.processor:cached_get_video_processor": "processor_name",
    f"{_INTERNVL}:image_to_pixel_values_internvl": f"image {_TILING}",
    f"{_INTERNVL}:video_to_pixel_values_internvl": f"video {_TILING}",
    f"{_OPENCV}.get_video_metadata": "data cap .",
    f"{_OPENCV}.open_video_capture": "data .",
    f"{_OPENCV}.read_frames": "cap frame_idx total_frames_num frame_recovery .",
}


def _register() -> None:
    if (switch := os.environ.get("PYVLPRE_VLLM", "").strip()) in ("", "0"):
        return
    if switch != "1":
        raise ValueError(f"PYVLPRE_VLLM must be 0 or 1, not {switch!r}")
    _check()
    from pyvlpre.integrations.vllm._hooks import install

    install()


def _check() -> None:
    from pyvlpre.integrations._compatibility import check

    check("vllm", "0.35 and 0.36", _NEEDED)
