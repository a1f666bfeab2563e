"""vLLM's command, with an engine that answers as soon as it is handed a request.

The answer is a digest of the token ids and the media's tensors, unless only one token is asked for.
"""

import hashlib

import torch


def digest(prompt):
    hasher = hashlib.sha256(repr((prompt["prompt_token_ids"], prompt["mm_hashes"])).encode())
    for items in prompt["mm_kwargs"].values():
        for _, field in sorted(it for item in items for it in item.items()):
            hasher.update(
                torch.as_tensor(field.data).flatten().contiguous().view(torch.uint8).numpy()
            )
    return hasher.hexdigest()


async def generate(self, prompt, sampling_params, request_id, **_):
    from vllm.outputs import CompletionOutput, RequestOutput

    answer = "." if sampling_params.max_tokens == 1 else digest(prompt)
    output = CompletionOutput(0, answer, [0], None, None, finish_reason="stop")
    yield RequestOutput(request_id, None, prompt["prompt_token_ids"], None, [output], True)


if __name__ == "__main__":
    from vllm.entrypoints.cli.main import main
    from vllm.v1.engine.async_llm import AsyncLLM

    AsyncLLM.generate = generate
    main()
