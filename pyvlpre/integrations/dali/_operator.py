"""The operator. It is one of DALI's Python functions, so no version of DALI needs a rebuild."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from pyvlpre.errors import one_of
from pyvlpre.integrations.dali._batches import check_preprocessor
from pyvlpre.media.gpu.dali.pipelines import library
from pyvlpre.pipeline.recipe import Recipe
from pyvlpre.preprocessor import Preprocessor
from pyvlpre.processors.stand_ins import black


def preprocess(
    node: Any,
    pre: Preprocessor,
    *,
    max_tiles: int | None = None,
    max_tokens: int | None = None,
    layout: str = "HWC",
    outputs: Sequence[str] | None = None,
) -> Any:
    """Inside a `@pipeline_def`: gives `pre.images(sample).pixel_values` for each sample.

    It runs on the GPU, on DALI's stream, if either the node or `pre` is there.

    Args:
        node: uint8 images, or videos whose frames count as images.
        max_tiles, max_tokens: As for `pre.images`, for each sample.
        layout: "HWC" or "CHW", for an image or a frame.
        outputs: Names in `model_inputs`. The result is then a tuple with a node for each.
    """
    dali = library()
    if not isinstance(node, dali.data_node.DataNode):
        raise TypeError(f"node must be a node of a DALI pipeline, not {type(node).__name__}")
    function = _Function(pre, outputs, max_tiles, max_tokens, layout)
    node = node.gpu() if pre._device.type == "cuda" else node
    options = {"num_outputs": len(function.names), "batch_processing": True}
    if node.device == "cpu":  # by DLPack, torch would refuse memory that DALI has pinned
        nodes = dali.fn.python_function(node, function=function.on_arrays, **options)
    else:
        nodes = dali.fn.dl_tensor_python_function(
            node, function=function.on_capsules, device="gpu", synchronize_stream=False, **options
        )
    if outputs is None:
        return nodes
    return tuple(nodes) if len(function.names) > 1 else (nodes,)


# What DALI's `do_not_convert` does, without importing DALI: a graph with conditionals must not
# rewrite this function and all that it calls.
vars(preprocess)["autograph_info__"] = None


class _Function:
    """From a batch of samples to one batch for each output."""

    def __init__(
        self,
        pre: Preprocessor,
        outputs: Sequence[str] | None,
        max_tiles: int | None,
        max_tokens: int | None,
        layout: str,
    ) -> None:
        check_preprocessor(pre)
        if pre._dtype == torch.bfloat16:
            raise ValueError("DALI has no bfloat16; use float16 or float32 here, or use Loader")
        if isinstance(outputs, str) or (outputs is not None and not outputs):
            raise TypeError(f"outputs must be a sequence of names, not {outputs!r}")
        Recipe.checked(pre._model, pre._dtype, max_tiles, max_tokens)
        trial = Preprocessor._of(pre._model, "cpu", pre._dtype).images([black((448, 448))])  # type: ignore[list-item]
        main = next(name for name in trial if trial[name] is trial.pixel_values)
        self.names = [one_of("an output", it, list(trial)) for it in outputs or [main]]
        self._pre = pre
        self._options: dict[str, Any] = {
            "max_tiles": max_tiles,
            "max_tokens": max_tokens,
            "layout": one_of("layout", layout, ("HWC", "CHW")),
        }

    def on_arrays(self, arrays: list[Any]) -> Any:
        return self._apply(arrays, torch.device("cpu"), torch.Tensor.numpy)

    def on_capsules(self, capsules: list[Any]) -> Any:
        """DALI copies the results on the same stream, so they need no wait."""
        samples = [torch.utils.dlpack.from_dlpack(it) for it in capsules]
        device, handle = samples[0].device, library().ops.PythonFunction.current_stream().ptr
        with torch.cuda.stream(torch.cuda.ExternalStream(handle, device)):  # type: ignore[no-untyped-call]
            return self._apply(samples, device, torch.utils.dlpack.to_dlpack)  # type: ignore[attr-defined]

    def _apply(
        self, samples: list[Any], device: torch.device, export: Callable[[torch.Tensor], Any]
    ) -> Any:
        pre = Preprocessor._of(self._pre._model, device, self._pre._dtype)
        results = [pre.images(it, **self._options).model_inputs for it in samples]
        batches = tuple(
            [export(torch.as_tensor(it[name]).to(device, non_blocking=True)) for it in results]
            for name in self.names
        )
        return batches if len(batches) > 1 else batches[0]
