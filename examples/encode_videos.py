"""Runs SmolVLM2's vision encoder over videos, while the next ones are being decoded."""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from transformers import AutoModelForImageTextToText

import pyvlpre
from examples.describe_video import MODEL
from examples.sample_media import write_clip


def features(videos: Sequence[Path], num_frames: int) -> Iterator[list[torch.Tensor]]:
    """For each video, a tensor for each frame."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    vision = AutoModelForImageTextToText.from_pretrained(MODEL).model.vision_model.to(device)
    preprocessor = pyvlpre.Preprocessor.from_pretrained(MODEL, device, vision.dtype)

    @torch.inference_mode()
    def encoder(tiles: torch.Tensor) -> torch.Tensor:
        return vision(tiles).last_hidden_state

    return pyvlpre.encode_tiles(encoder, preprocessor.videos(videos, num_frames=num_frames), 4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="*", type=Path)
    with tempfile.TemporaryDirectory() as folder:
        videos = parser.parse_args().videos or [write_clip(Path(folder, "a.mp4"), 640, 360, 50)] * 3
        for video, frames in zip(videos, features(videos, num_frames=3), strict=True):
            print(f"{video.name}: {len(frames)} frames of {list(frames[0].shape)}")


if __name__ == "__main__":
    main()
