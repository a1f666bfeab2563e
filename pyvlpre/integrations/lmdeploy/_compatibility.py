"""lmdeploy has no extension points for this, so what the hooks rely on is checked up front."""

import importlib
import inspect

_PROCESSOR = "lmdeploy.serve.processors.multimodal:MultimodalProcessor"
# Where each thing lives, and parameters that it must have.
_NEEDED = {
    f"{_PROCESSOR}._get_multimodal_prompt_input": "messages media_io_kwargs mm_processor_kwargs",
    f"{_PROCESSOR}.__init__": "vl_encoder backend allowed_media_domains",
    "lmdeploy.serve.core.vl_async_engine:VLAsyncEngine.__init__": "backend_config",
    "lmdeploy.vl.media.connection:load_from_url": "url media_io allowed_media_domains",
    "lmdeploy.vl.media.image:ImageMediaIO.load_base64": "media_type data",
    "lmdeploy.vl.media.video:VideoMediaIO.load_base64": "media_type data",
    "lmdeploy.vl.model.base:VisionModel.preprocess": "messages input_prompt mm_processor_kwargs",
    "lmdeploy.vl.model.base:VisionModel.collect_multimodal_items": "messages",
    "lmdeploy.vl.model.base:VisionModel.set_mm_feature_dtype": "dtype",
    "lmdeploy.vl.model.builder:VISION_MODELS.register_module": "name force",
    "lmdeploy.vl.model.deepseek:DeepSeekVisionModel.preprocess": "messages",
    "lmdeploy.vl.model.internvl:InternVLVisionModel._preprocess_v1_5": "image params",
    "lmdeploy.vl.model.internvl3_hf:InternVL3VisionModel.preprocess": "messages",
    "lmdeploy.vl.model.preprocess_utils:get_override_size": "processor mm_processor_kwargs",
    "lmdeploy.vl.model.qwen2:Qwen2VLModel.preprocess": "messages",
    "lmdeploy.vl.model.qwen3:Qwen3VLModel.preprocess": "input_prompt",
}


def _has(place: str, parameters: str) -> bool:
    module, _, path = place.partition(":")
    try:
        found = importlib.import_module(module)
        for name in path.split("."):
            found = getattr(found, name)
    except ModuleNotFoundError as error:
        if not (error.name or "").startswith("lmdeploy"):
            raise  # one of lmdeploy's own dependencies is missing
        return False
    except AttributeError:
        return False
    return set(parameters.split()) <= inspect.signature(found).parameters.keys()  # type: ignore[arg-type]


def check() -> None:
    try:
        import lmdeploy
    except ImportError as error:
        raise ImportError(
            f"this needs lmdeploy: install pyvlpre's lmdeploy extra ({error})"
        ) from error
    for place, parameters in _NEEDED.items():
        if not _has(place, parameters):
            raise RuntimeError(
                f"pyvlpre's hooks fit lmdeploy 0.18, but not {lmdeploy.__version__}: it has no "
                f"{place.replace(':', '.')}({', '.join(parameters.split())})"
            )
