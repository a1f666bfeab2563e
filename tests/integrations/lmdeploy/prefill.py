"""One prefill of lmdeploy's own pytorch models on the CPU, with tiny random weights.

Only attention is replaced, since lmdeploy has it for GPUs alone. No scheduler or KV cache runs.
"""

from types import SimpleNamespace
from unittest import mock

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AutoConfig, LlamaConfig, PretrainedConfig

from tests.integrations.lmdeploy import add_model_packages_to_path, checkpoints
from tests.support import models

INTERN_VIT = {
    **models.VISION,
    **checkpoints.INTERNVL2["vision_config"],
    "num_hidden_layers": 1,
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-6,
    "qk_normalization": False,
    "qkv_bias": True,
}


class Attention:
    def __init__(self, spec):
        self.options = {"is_causal": spec.causal, "scale": spec.scale}

    def forward(self, query, key, value, *_, q_seqlens=None, **__):
        """A vision tower passes lengths, to keep its pictures or windows apart."""
        lengths = query.size(-3) if q_seqlens is None else q_seqlens.tolist()
        runs = (it.transpose(-2, -3).split(lengths, -2) for it in (query, key, value))
        parts = [
            scaled_dot_product_attention(*it, **self.options) for it in zip(*runs, strict=True)
        ]
        return torch.cat(parts, -2).transpose(-2, -3)


def cpu_backend():
    from lmdeploy.pytorch.backends.attention import PagedAttentionBuildSpec
    from lmdeploy.pytorch.backends.default import DefaultOpsBackend
    from lmdeploy.pytorch.backends.flash_attention import FlashAttentionBuildSpec

    class Backend(DefaultOpsBackend):
        @classmethod
        def build_op(cls, spec, **options):
            if isinstance(spec, PagedAttentionBuildSpec | FlashAttentionBuildSpec):
                return Attention(spec)
            return super().build_op(spec, **options)

    return mock.patch("lmdeploy.pytorch.backends.selector._get_backend", return_value=Backend)


def config_of(folder, name):
    if name != "internvl2":
        return AutoConfig.from_pretrained(folder)
    # The real config class is remote code.
    config = PretrainedConfig(**checkpoints.INTERNVL2, select_layer=-1)
    config.llm_config = LlamaConfig(**checkpoints.TEXT)
    config.vision_config = PretrainedConfig(**INTERN_VIT)
    return config


def build(folder, name):
    """The model for a folder from `checkpoints.write`."""
    add_model_packages_to_path()
    from lmdeploy.pytorch.model_inputs import BuildModelContext
    from lmdeploy.pytorch.models.patch import build_model_from_hf_config

    config, cpu = config_of(folder, name), torch.device("cpu")
    with cpu_backend():
        model = build_model_from_hf_config(config, torch.float32, cpu, None, BuildModelContext())
    generator = torch.Generator().manual_seed(0)
    for key, parameter in model.named_parameters():
        is_gain = parameter.ndim == 1 and key.endswith("weight")
        parameter.data.normal_(float(is_gain), 0.2, generator=generator)
    return model


def mrope_positions(request):
    """Time, row and column of each token, as the engine works them out for a new sequence."""
    from lmdeploy.pytorch import messages

    # The engine's own sequence class imports xgrammar, so the method gets just what it reads.
    sequence = SimpleNamespace(
        _seq_meta=SimpleNamespace(use_mrope=True),
        num_all_ids=len(request.input_ids),
        history_multimodals=messages.HistoryMultiModals(request.input_multimodals),
        history_mrope_pos_ids=[],
    )
    messages.SchedulerSequence._update_mrope_pos_ids(sequence)
    return torch.from_numpy(sequence.history_mrope_pos_ids[0]).T


@torch.inference_mode()
def logits(model, input_ids, items, mrope):
    """A row for each token of what the front end handed over."""
    request = model.get_input_processor().preprocess_input(input_ids, items)
    context = SimpleNamespace(
        input_ids=torch.tensor([request.input_ids]),
        input_multimodals=[request.input_multimodals],
        position_ids=torch.arange(len(input_ids))[None],
        mrope_position_ids=mrope_positions(request) if mrope else None,
        q_seqlens=torch.tensor([len(input_ids)]),
        attn_metadata=SimpleNamespace(quant_policy=0),
        input_embeddings=None,
        input_embedding_indexing=None,
        model_metas=None,
        is_decoding=False,
    )
    inputs = model.prepare_inputs_for_generation([[None, None]], context=context)
    return model.get_logits(model(**inputs))[0]
