"""Refusing a request that cannot fit, before any of its pixels are computed."""

from collections.abc import Sequence

from pyvlpre.serving.media import Medium


def refusal(tokens: int, media: Sequence[Medium], limit: int, setting: str) -> str:
    """What to tell the client. `setting` is the engine's name for the `limit`."""
    shown = sum(it.tokens for it in media)
    costliest = max(media, key=lambda it: it.tokens)
    room = limit - (tokens - costliest.tokens)
    knobs = "num_frames, " * bool(costliest.recipe.sampling) + "max_tiles or max_tokens"
    return (
        f"This request needs at least {tokens} tokens, {shown} of them for images and video, but "
        f"{setting} is {limit}. The costliest is {costliest.name}, with "
        f"{costliest.tokens}. Lower it by setting {knobs} beside its url"
        + (f" (max_tokens well under {room}, to leave room for text)" if room > 0 else "")
        + f", or start the server with a larger --{setting.replace('_', '-')}."
    )
