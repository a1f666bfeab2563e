"""Feeds a training loop from DataLoader workers, with a collate function for ragged tiles."""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

import pyvlpre
from examples.sample_media import write_clip


class Videos(Dataset[pyvlpre.Batch]):
    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        self.preprocessor = pyvlpre.Preprocessor("internvl2", dtype=torch.bfloat16)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, number: int) -> pyvlpre.Batch:
        return self.preprocessor.video(self.paths[number], fps=2, max_tiles=4, max_tokens=4096)


def collate(samples: list[pyvlpre.Batch]) -> dict[str, Any]:
    """Tiles lie end to end, as the vision encoder takes them. The counts tell whose they are."""
    return {
        "pixel_values": torch.cat([it.pixel_values for it in samples]),
        "tiles_per_sample": [sum(it.num_tiles) for it in samples],
        "tiles_per_frame": [it.num_tiles for it in samples],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="*", type=Path)
    with tempfile.TemporaryDirectory() as folder:
        paths = parser.parse_args().videos or [
            write_clip(Path(folder, f"{n}.mp4"), 320 * n, 320, 25) for n in (1, 2, 3)
        ]
        for batch in DataLoader(Videos(paths), batch_size=2, num_workers=2, collate_fn=collate):
            print(list(batch["pixel_values"].shape), batch["tiles_per_sample"])


if __name__ == "__main__":
    main()
