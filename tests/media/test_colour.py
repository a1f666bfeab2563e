"""Files in other colour spaces come out in sRGB, and all others stay as they are."""

import io
import struct

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms, PngImagePlugin

import pyvlpre
from pyvlpre import MediaError, Preprocessor, probe, read_frames, read_image
from pyvlpre.media.colour.profiles import conversion_for
from pyvlpre.media.video.pyav import av
from tests.support import colours
from tests.support.clips import add_sound, decode_all, with_box, write_clip
from tests.support.colours import (
    ADOBE,
    HLG,
    P3,
    PQ,
    PROPHOTO,
    SRGB,
    chart,
    gamma_curve,
    gaps,
    in_profile,
    managed,
    rgb_profile,
    write_hdr,
)
from tests.support.documents import tiff_of
from tests.support.helpers import assert_same, encoded, noise, noise_image
from tests.support.processors import check, image_processor

WIDE = {
    "Display P3": rgb_profile(P3, name="Display P3 Gamut with sRGB Transfer"),
    "Adobe RGB": rgb_profile(ADOBE, gamma_curve(2.2), name="Écran"),
    "ProPhoto": rgb_profile(PROPHOTO, gamma_curve(1.8)),
    "linear": rgb_profile(SRGB, gamma_curve(1), name="sRGB, linear"),
}
PROFILE = WIDE["Display P3"]
each_transfer = pytest.mark.parametrize("transfer", [PQ, HLG])


def opened(data):
    return Image.open(io.BytesIO(data))


def png(image, **chunks):
    info = PngImagePlugin.PngInfo()
    for name, content in chunks.items():
        info.add(name.encode(), content)
    return encoded(image, pnginfo=info)


@pytest.mark.parametrize("name", WIDE)
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_an_rgb_profile_as_littlecms_applies_it(name, format):
    data = encoded(noise_image(301, 70), format, icc_profile=WIDE[name])
    gap = gaps(shown := read_image(data), managed(opened(data), WIDE[name]))
    assert gap.mean() < 0.2
    assert gap.max() <= 2
    assert conversion_for(WIDE[name], "RGB").tables, "it was left to LittleCMS"
    assert_same(read_image(opened(data)), shown)
    assert_same(read_image(data, color="stored"), opened(data))


@pytest.mark.parametrize(
    ("mode", "profile"),
    [
        ("L", colours.grey_profile(1.8)),
        ("CMYK", colours.lattice_profile(b"CMYK")),
        ("RGB", colours.lattice_profile(b"RGB ")),
    ],
    ids=["grey", "CMYK", "a lattice"],
)
def test_other_profiles_equal_littlecms(mode, profile):
    data = encoded(noise_image(90, 70).convert(mode), "JPEG", icc_profile=profile)
    assert_same(read_image(data), managed(opened(data), profile))
    assert gaps(read_image(data), read_image(data, color="stored")).mean() > 3


@pytest.mark.parametrize(
    "profile",
    [
        ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(),
        rgb_profile(SRGB, colours.listed_srgb_curve(1024)),
        rgb_profile(SRGB, colours.listed_srgb_curve(26)),
        rgb_profile(SRGB, gamma_curve(2.2), name="sRGB simplified"),
        PROFILE[:200],
        PROFILE[:128] + bytes(300),
        b"nonsense",
        colours.grey_profile(1),
    ],
    ids=["built in", "long", "short", "simplified", "cut", "empty", "nonsense", "for grey"],
)
def test_srgb_and_broken_profiles_change_nothing(profile):
    for format in ("JPEG", "PNG"):
        data = encoded(noise_image(60, 40), format, icc_profile=profile)
        assert_same(read_image(data), opened(data))


def test_mutated_profiles_never_raise():
    random, image = np.random.default_rng(0), noise_image(8, 8)
    for _ in range(150):
        profile = np.frombuffer(PROFILE, np.uint8).copy()
        profile[random.integers(len(profile), size=3)] = random.integers(256, size=3)
        assert read_image(encoded(image, "JPEG", icc_profile=profile.tobytes())).shape == (8, 8, 3)


def test_the_ground_is_white_after_the_conversion():
    rgba, profile = Image.fromarray(noise(60, 40, channels=4)), colours.lattice_profile(b"RGB ")
    for it in (PROFILE, profile):
        converted = np.dstack([managed(rgba.convert("RGB"), it), np.asarray(rgba)[..., 3]])
        assert gaps(read_image(encoded(rgba, icc_profile=it)), read_image(converted)).max() <= 1


def test_a_pngs_own_chunks():
    image, wide = Image.fromarray(chart()), in_profile(chart(), PROFILE)
    points = 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000
    linear = in_profile(chart(), WIDE["linear"])
    for data in (
        png(wide, cICP=bytes([12, 13, 0, 1])),
        png(wide, cHRM=struct.pack(">8I", *points), gAMA=struct.pack(">I", 45455)),
        png(linear, gAMA=struct.pack(">I", 100000)),
    ):
        assert gaps(read_image(data), image).mean() < 1
        assert_same(read_image(opened(data)), read_image(data))
    for chunks in (
        {"gAMA": struct.pack(">I", 45455)},
        {"gAMA": struct.pack(">I", 100000), "sRGB": b"\0"},
        {"gAMA": bytes(4), "cHRM": bytes(32)},
        {"cICP": bytes([1, 13, 0, 1])},
    ):
        assert_same(read_image(png(image, **chunks)), image)


@pytest.mark.needs("pillow_heif")
@pytest.mark.parametrize("format", ["AVIF", "HEIF"])
def test_heic_and_avif(format):
    import pillow_heif

    def written(image, **options):
        if format == "AVIF":
            return encoded(image, format, quality=100, subsampling="4:4:4", **options)
        pillow_heif.from_pillow(image).save(file := io.BytesIO(), quality=-1, chroma=444, **options)
        return file.getvalue()

    def tagged(rgb, primaries, transfer):
        data = written(Image.fromarray(rgb))
        at = data.index(b"colrnclx") + 8
        return data[:at] + struct.pack(">HH", primaries, transfer) + data[at + 4 :]

    wide = in_profile(chart(), PROFILE)
    bright = (255 * colours.hdr_signal(colours.nits_of(chart()), HLG)).round().astype(np.uint8)
    assert gaps(read_image(written(wide, icc_profile=PROFILE)), chart()).mean() < 1.5
    assert gaps(read_image(tagged(np.asarray(wide), 12, 13)), chart()).mean() < 1.5
    assert gaps(read_image(tagged(bright, 9, HLG)), chart()).mean() < 4
    if format == "HEIF":
        wide_file = pillow_heif.HeifImageFile(io.BytesIO(tagged(np.asarray(wide), 12, 13)))
        assert gaps(read_image(wide_file), chart()).mean() < 1.5
    plain = written(Image.fromarray(chart()))
    assert_same(read_image(plain), read_image(plain, color="stored"))


def test_pages_animations_lists_and_drafts_are_converted_too():
    pre = Preprocessor("deepseek-vl-1.3b", dtype=torch.uint8)
    first, second = noise_image(90, 70), noise_image(90, 70, 1)
    shown = read_image(file := encoded(first, icc_profile=PROFILE))
    second.encoderinfo = {"icc_profile": None}
    pages = pre.document(tiff_of([first, second], icc_profile=PROFILE))
    assert_same(pages.pixel_values, pre.images([shown, np.asarray(second)]).pixel_values)
    animation = encoded(first, save_all=True, append_images=[first.rotate(9)], icc_profile=PROFILE)
    assert_same(read_frames(animation, [0])[0], shown)
    assert_same(read_frames(animation, [0], color="stored")[0], first)
    assert_same(pre.video([file]).pixel_values, pre.video([shown]).pixel_values)
    large = Image.fromarray(chart().repeat(5, 0).repeat(5, 1))
    photo = encoded(large, "JPEG", quality=95, icc_profile=WIDE["ProPhoto"])
    assert gaps(*(pre.images(photo, draft=it).pixel_values for it in (True, False))).mean() < 1


def test_every_back_end_and_thread_count_gives_the_same(device, threads, tmp_path):
    photo = encoded(noise_image(700, 500), "JPEG", icc_profile=PROFILE)
    clip = write_hdr(tmp_path / "clip.mp4", HLG, colours.nits_of(noise(640, 480)))
    pre = Preprocessor("deepseek-vl-1.3b", device)
    results = pre.images(photo), pre.video(clip, indices=[1])
    pyvlpre.set_num_threads(1)
    for batch, shown in zip(results, (read_image(photo), read_frames(clip, [1])[0]), strict=True):
        assert_same(batch.pixel_values, Preprocessor("deepseek-vl-1.3b").images(shown).pixel_values)


def test_stored_colours_and_the_drop_ins_are_the_models_own(tmp_path):
    noise_image(90, 70).save(path := tmp_path / "a.jpg", icc_profile=PROFILE)
    stored = Preprocessor("internvl2", color="stored").images([path, Image.open(path)])
    expected = Preprocessor("internvl2").images([np.asarray(Image.open(path))] * 2)
    assert_same(stored.pixel_values, expected.pixel_values)
    for kind in ("torchvision", "pil"):
        assert check(image_processor("Qwen2VL", kind), [str(path), Image.open(path)])
    assert_same(pyvlpre.resize(path, (30, 20)), Image.open(path).resize((30, 20)))
    with pytest.raises(ValueError, match="color must be one of 'shown', 'stored'"):
        Preprocessor("internvl2", color="srgb")


@each_transfer
@pytest.mark.parametrize(
    "format",
    [{}, {"full_range": True}, {"pix_fmt": "yuv422p10le"}, {"pix_fmt": "yuv420p"}],
    ids=str,
)
def test_hdr_video_shows_its_sdr_original(tmp_path, transfer, format):
    clip = write_hdr(tmp_path / "clip.mp4", transfer, **format)
    gap = gaps(read_frames(clip, [1])[0], chart())
    assert gap.mean() < (4 if format.get("pix_fmt") == "yuv420p" else 1.5)
    assert_same(read_frames(clip, [1], color="stored")[0], decode_all(clip)[1])
    assert probe(clip).is_hdr


@each_transfer
def test_highlights_roll_off_in_order(tmp_path, transfer):
    levels = {100: 190, 203: 239, 400: 249, 1000: 253} | ({10000: 255} if transfer == PQ else {})
    nits = np.repeat(list(levels), 32)[None, :, None] * np.ones((32, 1, 3))
    frame = read_frames(write_hdr(tmp_path / "clip.mp4", transfer, nits), [0])[0]
    assert gaps(frame[16, 16::32, 1], list(levels.values())).max() <= 2
    assert (frame[16, 16::32, 1].int().diff() > 0).all()


@pytest.mark.slow
@pytest.mark.newer_pyav
@pytest.mark.parametrize(("primaries", "transfer"), [(9, 14), (12, 1), (11, 1), (8, 1)])
def test_a_wide_gamut_as_ffmpeg_converts_it(tmp_path, primaries, transfer):
    signal = 0.25 + chart() / 510  # which stays within sRGB
    clip = colours.write_signal(tmp_path / "clip.mp4", signal, primaries, transfer)
    with av.open(str(clip)) as container:
        frame = next(container.decode())
    expected = frame.reformat(format="rgb24", dst_color_trc=1, dst_color_primaries=1).to_ndarray()
    shown, stored = (read_frames(clip, [0], color=it)[0] for it in ("shown", "stored"))
    assert gaps(shown, expected).mean() < 2.5 < gaps(stored, expected).mean()
    assert not probe(clip).is_hdr


def test_tags_that_only_the_container_has(tmp_path):
    signal = colours.hdr_signal(colours.nits_of(chart()), HLG)
    for name, content in [
        (b"colr", b"nclx" + struct.pack(">HHHB", 9, HLG, 9, 0)),
        (b"dvvC", bytes([1, 0, 8 << 1, 0b101, 4 << 4]).ljust(24, b"\0")),
    ]:
        clip = with_box(colours.write_signal(tmp_path / "a.mov", signal, 2, 2), name, content)
        assert gaps(read_frames(clip, [2])[0], chart()).mean() < 1.5


def test_dolby_vision_without_a_base_layer(tmp_path):
    record = bytes([1, 0, 5 << 1, 0b101, 0]).ljust(24, b"\0")
    clip = with_box(write_clip(tmp_path / "clip.mp4"), b"dvcC", record)
    with pytest.raises(MediaError, match=r"clip\.mp4: this Dolby Vision video has no HLG"):
        Preprocessor("internvl2").video(clip)
    assert probe(clip).is_hdr
    assert_same(read_frames(clip, [3], color="stored")[0], decode_all(clip)[3])


def test_probe_tells_of_sound(tmp_path):
    for prepare in (None, add_sound(1)):
        info = probe(write_clip(tmp_path / "clip.mp4", prepare=prepare))
        assert (info.has_audio, info.is_hdr) == (bool(prepare), False)
