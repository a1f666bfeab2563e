"""What a model family provides."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from pyvlpre.plan import BatchPlan, Size

IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
CLIP = ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711))


class Clip(NamedTuple):
    """The frames to sample from, both ends included."""

    first: int
    last: int
    fps: float


class Family(Protocol):
    """A frozen dataclass of a model's settings. `max_tiles` of None means the model's default."""

    @property
    def like(self) -> str: ...

    def plan_images(self, sizes: Sequence[Size], max_tiles: int | None) -> BatchPlan: ...

    def plan_video(self, size: Size, num_frames: int, max_tiles: int | None) -> BatchPlan: ...

    def sample(self, clip: Clip, num_frames: int | None) -> list[int]: ...
