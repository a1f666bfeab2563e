from typing import Any

from numpy.typing import NDArray

def decode(
    stream: bytes, target: NDArray[Any], width: int, height: int, channels: int, /
) -> tuple[bool, bool]: ...
