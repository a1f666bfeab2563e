"""The code samples in the documentation."""

import re

from tests.clips import write_clip
from tests.helpers import ROOT, noise_image

PAGES = ["README.md", *sorted(f"docs/{it.name}" for it in ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def write_media(folder):
    """The files that the samples name."""
    (folder / "media").mkdir()
    for place in (folder, folder / "media"):
        write_clip(place / "clip.mp4", size=(180, 320), ticks=range(105))
        noise_image(960, 600).save(place / "photo.jpg")


def run_samples(page, folder, monkeypatch):
    """A page's Python blocks are one program."""
    write_media(folder)
    monkeypatch.chdir(folder)
    names = {}
    for number, block in enumerate(blocks(page, "python"), 1):
        exec(compile(block, f"{page}, sample {number}", "exec"), names)
    return names
