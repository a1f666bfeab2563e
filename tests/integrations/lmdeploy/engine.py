"""The recorder. Its answer is a digest of what it was handed, so that a client can check it."""

import copy
import hashlib
import time

import torch

requests = []  # (input ids, items, when), where the engine runs in this process
keep = True


def summary(input_ids, items):
    hasher = hashlib.sha256(repr(list(input_ids)).encode())
    for item in items:
        for key in sorted(item.keys() & {"pixel_values", "pixel_values_videos"}):
            hasher.update(item[key].contiguous().view(torch.uint8).numpy())
    return hasher.hexdigest()[:16]


class Recorder:
    def __init__(self, tokenizer, config):
        self.tokenizer, self.engine_config = tokenizer, config

    def create_instance(self, *_, **__):
        return self

    async def async_stream_infer(self, session_id, input_ids, multimodal=None, **options):
        from lmdeploy.messages import EngineOutput, ResponseType

        if keep:
            requests.append((input_ids, multimodal or [], time.perf_counter()))
        quiet = options["gen_config"].max_new_tokens == 1  # a benchmark, which should not time this
        answer = "." if quiet else summary(input_ids, multimodal or [])
        yield EngineOutput(ResponseType.FINISH, self.tokenizer.encode(answer, add_bos=False))

    async def get_health_status(self):
        return {"alive": True, "message": "", "schedule_metrics": None}

    async def async_cancel(self, *_):
        pass

    def start_loop(self, *_):
        return True

    close = end_session = start_loop


def install():
    from lmdeploy.serve.core.async_engine import AsyncEngine

    def build(self, model_path, backend_config, **_):
        backend_config.max_batch_size = backend_config.max_batch_size or 64
        own = copy.copy(backend_config)
        own.enable_mp_engine = False  # as an engine in another process reports it
        return Recorder(self.tokenizer, own)

    AsyncEngine._build_pytorch = AsyncEngine._build_turbomind = build
