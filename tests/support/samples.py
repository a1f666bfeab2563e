"""The code samples in the documentation."""

import functools
import io
import re
import tarfile
from pathlib import Path

from tests.support.clips import write_clip
from tests.support.documents import LETTER, pdf_of, tiff_of
from tests.support.helpers import ROOT, noise_image

PAGES = ["README.md", *sorted(f"docs/{it.name}" for it in ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def samples(page):
    form = r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?"
    return re.findall(form, (ROOT / page).read_text(), re.M | re.S)


def write_media(folder):
    """The files that the samples name."""
    (folder / "media").mkdir()
    for place in (folder, folder / "media"):
        write_clip(place / "clip.mp4", size=(180, 320), ticks=range(105))
        noise_image(960, 600).save(place / "photo.jpg")
    (folder / "report.pdf").write_bytes(pdf_of([LETTER] * 5))
    (folder / "scan.tif").write_bytes(tiff_of([noise_image(850, 1100, it) for it in range(2)]))


def write_archives(folder, image):
    """As WebDataset and Hugging Face's datasets store it."""
    import pyarrow.parquet

    with tarfile.open(folder / "shard.tar", "w") as archive:
        archive.add(image, "000.jpg")
    record = {"bytes": Path(image).read_bytes(), "path": "000.jpg"}
    pyarrow.parquet.write_table(pyarrow.table({"image": [record]}), folder / "train.parquet")


def run_samples(page, folder, monkeypatch):
    """A page's Python blocks are one program. Each must print the text block that follows it."""
    write_media(folder)
    monkeypatch.chdir(folder)
    names = {}
    for number, (block, shown) in enumerate(samples(page), 1):
        printed = io.StringIO()
        names["print"] = functools.partial(print, file=printed)
        exec(compile(block, f"{page}, sample {number}", "exec"), names)
        assert printed.getvalue() == shown, f"{page}, sample {number}:\n{printed.getvalue()}"
    return names
