"""The strip under a video's preview, which shows where its frames were taken."""

from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from pyvlpre.cli.look import BACKGROUND, GAP, LINES, TEXT

_HEIGHT, _MARK = 60, 24


def with_timeline(
    sheet: Image.Image, times: Sequence[float], start: float, end: float
) -> Image.Image:
    """The line runs over the sampled range, and further if a frame lies outside it."""
    start, end = min(start, *times), max(end, *times)
    result = Image.new("RGB", (sheet.width, sheet.height + _HEIGHT), BACKGROUND)
    result.paste(sheet)
    draw, font = ImageDraw.Draw(result), ImageFont.load_default(14)
    left, right, top = GAP, sheet.width - GAP - 1, sheet.height
    draw.line((left, top + _MARK // 2, right, top + _MARK // 2), TEXT)
    for time in times:
        x = left + round((right - left) * (time - start) / (end - start or 1))
        draw.rectangle((x - 1, top, x + 1, top + _MARK), LINES)
    for x, time, anchor in ((left, start, "la"), (right, end, "ra")):
        draw.text((x, top + _MARK + 6), f"{time:.2f} s", TEXT, font, anchor)
    return result
