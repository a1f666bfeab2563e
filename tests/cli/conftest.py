import pytest

from tests.clips import write_clip
from tests.helpers import noise_image


@pytest.fixture
def media(tmp_path, monkeypatch):
    """The current folder, with clip.mp4, photo.png and bad.jpg."""
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "clip.mp4", size=(320, 160))
    noise_image(900, 600).save("photo.png")
    (tmp_path / "bad.jpg").write_text("not a picture")
    return tmp_path
