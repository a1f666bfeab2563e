"""Runs with the installed transformers, and with the earlier ones in test_versions.py."""

import copy
import pickle

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from pyvlpre import FallbackWarning, accelerate
from pyvlpre.processors import pillow
from tests.reference.hf import processor_class
from tests.support.clips import write_clip
from tests.support.helpers import default_dtype, noise, noise_image, random_sizes
from tests.support.processors import (
    IMAGE_CLASSES,
    VIDEO_SETTINGS,
    assert_same_output,
    byte_tokenizer,
    check,
    forbid_the_stock_decoder,
    image_processor,
    natively,
    video_processor,
)
from tests.support.registry import outcome

OLD = not hasattr(transformers, "CLIPImageProcessorPil")  # it has fast and slow classes
IN_FLOATS = [("SmolVLM", "torchvision"), ("Idefics3", "torchvision")] * OLD
each_image_class = pytest.mark.parametrize(
    ("name", "kind"), [it for it in IMAGE_CLASSES if it not in IN_FLOATS]
)
each_video_class = pytest.mark.parametrize("name", VIDEO_SETTINGS)
# Version 4 truncates some DeepSeek images to one pixel less, and then cannot stack a batch.
IMAGES = [noise_image(256, 130), noise_image(75, 128)]

OPTIONS = {
    "GotOcr2": [
        {"crop_to_patches": False},
        {"min_patches": 3, "max_patches": 5},
        {"size": {"height": 30, "width": 44}},
    ],
    "DeepseekVL": [{"size": {"height": 32, "width": 32}}],
    "DeepseekVLHybrid": [{"high_res_resample": 2, "high_res_image_std": [0.1, 0.2, 0.3]}],
    "Phi4Multimodal": [{"dynamic_hd": 2}, {"size": {"height": 70, "width": 70}}],
    "Qwen2VL": [
        {"min_pixels": 784, "max_pixels": 5000},
        {"size": {"shortest_edge": 80000, "longest_edge": 99000}},
        {"patch_size": 16, "temporal_patch_size": 1},
    ],
    "SmolVLM": [{"do_image_splitting": False}, {"return_row_col_info": True}, {"do_resize": False}],
    "Idefics3": [
        {"size": {"longest_edge": 60}, "return_row_col_info": True},
        {"max_image_size": {"longest_edge": 50}},
    ],
}
# The batches of test_random_batches that the stock class raises an error for.
REFUSED = {"Phi4Multimodal": [[(2000, 9)]], "Qwen2VL": [[(2000, 9)]]}
SHARED_OPTIONS = [
    {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.7, 0.8, 0.9]},
    {"do_normalize": False},
    {"do_rescale": False},
    {"rescale_factor": 0.003},
]


@each_image_class
def test_random_batches(device, name, kind):
    stock = image_processor(name, kind)
    sizes = random_sizes(len(name), 14, 900, 12)
    batches = [sizes[:1], sizes[1:4], sizes[4:6], *([size] for size in sizes[6:]), [(2000, 9)]]
    refused = [
        batch
        for batch in batches
        if not check(stock, [noise_image(*it) for it in batch], device=device, return_tensors="pt")
    ]
    assert refused == REFUSED.get(name, [])


@each_image_class
def test_options_of_a_call(name, kind):
    codes = () if name == "Phi4Multimodal" else range(6 if kind == "pil" else 4)
    for code in codes:
        assert check(image_processor(name, kind, resample=code), IMAGES, return_tensors="pt"), code
    filters = [{"resample": code} for code in codes[1:3]]
    for options in OPTIONS[name] + SHARED_OPTIONS + filters:
        if name.startswith("Phi") and options == {"do_rescale": False}:
            continue  # values in the hundreds, for which 1e-6 is no fair bound
        assert check(image_processor(name, kind), IMAGES, return_tensors="pt", **options), options


@each_image_class
@pytest.mark.parametrize("return_tensors", [None, "np"])
def test_other_containers(name, kind, return_tensors):
    if return_tensors and OLD and kind == "torchvision":
        return_tensors = None  # the fast classes give only torch's tensors
    assert check(image_processor(name, kind), IMAGES, return_tensors=return_tensors)


@each_image_class
def test_kinds_of_input(name, kind, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    rgba = Image.fromarray(noise(128, 64, channels=4))
    IMAGES[0].save(tmp_path / "a.jpg", exif=exif)
    rgba.save(tmp_path / "b.png")
    array = noise(128, 70)
    inputs = [
        [str(tmp_path / "a.jpg"), str(tmp_path / "b.png")],
        Image.open(tmp_path / "a.jpg"),
        array,
        np.stack([array, array]),
        [torch.from_numpy(array).permute(2, 0, 1)],
        [IMAGES, IMAGES[:1]],
    ]
    if not (OLD and kind == "pil" and name in ("SmolVLM", "Idefics3")):
        inputs += [[rgba, rgba.convert("L"), rgba.convert("LA"), rgba.convert("P")]]
    for images in inputs:
        assert check(image_processor(name, kind), images, return_tensors="pt", do_convert_rgb=True)


@each_video_class
def test_videos_as_arrays(device, name):
    stock = video_processor(name)
    for seed, (width, height) in enumerate(random_sizes(3, 4, 300, 33)):
        clip = np.stack([noise(width, height, n) for n in range(2 + seed)])
        forms = [clip, torch.from_numpy(clip).permute(0, 3, 1, 2), list(map(Image.fromarray, clip))]
        videos = [forms[seed % 3]] * (1 + seed % 2)
        assert check(stock, videos, device=device, do_sample_frames=False, return_tensors="pt")
    ragged = [clip, clip[:2]]
    if not (OLD and name == "SmolVLM"):  # version 4 does not pad them
        assert check(stock, ragged, do_sample_frames=False)
    metadata = [{"total_num_frames": 5, "fps": 2.0, "duration": 2.5}]
    sampling = {
        "num_frames": 4,
        "fps": 2 if name == "SmolVLM" else None,
        "video_metadata": metadata,
    }
    assert check(
        stock, [clip], do_sample_frames=True, return_tensors="pt", return_metadata=True, **sampling
    )


def test_settings_that_change_between_calls_are_followed():
    stock = processor_class("GotOcr2ImageProcessor", "torchvision")(image_mean=[0.5, 0.5, 0.5])
    ours = accelerate(stock)
    for mean in (0.1, 0.2):
        stock.image_mean = ours.image_mean = changing = [0.3, 0.3, 0.3]
        natively(ours, IMAGES)
        changing[0] = mean
        assert_same_output(natively(ours, IMAGES), stock(IMAGES))


@each_video_class
@pytest.mark.needs("av", "torchcodec")
@pytest.mark.parametrize("sampling", [{"fps": 3}, {"num_frames": 6}, {"do_sample_frames": False}])
def test_video_files_equal_torchcodecs(name, sampling, tmp_path, monkeypatch):
    turned = {"prepare": lambda _, it: it.set_display_rotation(90)}
    clip = (
        {"ticks": [*range(20), *range(20, 80, 3)], "encoder": {"x264-params": "bframes=0"}}
        if "fps" in sampling
        else turned
    )
    paths = [str(write_clip(tmp_path / "clip.mp4", size=(160, 96), **clip))]
    stock = video_processor(name)
    options = {
        "do_sample_frames": True,
        "return_tensors": "pt",
        "return_metadata": True,
        **sampling,
    }
    if name == "Qwen3VL" and "num_frames" in sampling:
        options["fps"] = None
    expected = stock(paths, **options)
    forbid_the_stock_decoder(monkeypatch)
    assert_same_output(natively(accelerate(stock), paths, **options), expected)


@pytest.mark.parametrize(
    ("name", "kind", "images", "options", "reason"),
    [
        ("GotOcr2", "torchvision", [noise(60, 60).astype(np.float32)], {}, "arrays must be uint8"),
        ("GotOcr2", "pil", IMAGES[:1], {"do_resize": False, "crop_to_patches": False}, "do_resize"),
    ],
)
def test_what_is_not_native_gives_one_warning_a_call(name, kind, images, options, reason):
    stock = image_processor(name, kind)
    for _ in range(2):
        result, reasons = outcome(accelerate(stock), images, **options)
        assert_same_output(result, stock(images, **options))
        assert [reason in it for it in reasons] == [True]
    with pytest.raises(FallbackWarning, match=reason):
        accelerate(stock, strict=True)(images, **options)
    with pytest.raises(FallbackWarning, match=reason):
        pickle.loads(pickle.dumps(accelerate(stock, strict=True)))(images, **options)


def test_deepseeks_pillow_class_ignores_a_call_for_the_nearest_filter():
    stock = image_processor("DeepseekVL", "pil")
    with pytest.warns(FallbackWarning, match="resample=0"):
        assert_same_output(accelerate(stock)(IMAGES, resample=0), stock(IMAGES, resample=0))


def test_a_video_without_frames_goes_to_the_original():
    stock, empty = video_processor("InternVL"), [np.zeros((0, 40, 70, 3), np.uint8)]
    with pytest.warns(FallbackWarning, match="arrays must be"):
        assert_same_output(accelerate(stock)(empty), stock(empty))


def test_a_fault_of_ours_is_not_taken_for_a_reason_to_fall_back(monkeypatch):
    monkeypatch.setenv("PYVLPRE_ISA", "mmx")
    with pytest.raises(ValueError, match="PYVLPRE_ISA must be one of"):
        accelerate(image_processor("GotOcr2"))(IMAGES)


def test_what_is_no_processor_is_refused():
    for unknown in (byte_tokenizer(), "text"):
        with pytest.raises(TypeError, match=f"cannot accelerate {type(unknown).__name__}"):
            accelerate(unknown)


@each_image_class
def test_it_saves_pickles_and_leaves_the_original_alone(name, kind, tmp_path):
    stock = image_processor(name, kind)
    before = type(stock), copy.deepcopy(vars(stock))
    ours = accelerate(accelerate(stock))
    assert isinstance(ours, type(stock))
    for copied in (pickle.loads(pickle.dumps(ours)), copy.deepcopy(ours)):
        assert type(copied) is type(ours)
        assert_same_output(natively(copied, IMAGES), stock(IMAGES))
    saved = [it.save_pretrained(tmp_path / str(n))[0] for n, it in enumerate((stock, ours))]
    assert len({(tmp_path / it).read_text() for it in saved}) == 1
    ours.rescale_factor = 0.5  # attributes that are set afterwards count
    assert (type(stock), vars(stock)) == before
    stock.rescale_factor = 0.5
    if name != "Phi4Multimodal":
        assert_same_output(natively(ours, IMAGES), stock(IMAGES))


def first_item(items):
    return items[0]


class Processed(torch.utils.data.Dataset):
    def __init__(self, processor):
        self.processor = processor

    def __len__(self):
        return len(IMAGES)

    def __getitem__(self, number):
        return natively(self.processor, IMAGES[number], return_tensors="pt")


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.slow
def test_dataloader_workers(method):
    stock = image_processor("Qwen2VL")
    options = {"collate_fn": first_item, "multiprocessing_context": method, "timeout": 120}
    loader = torch.utils.data.DataLoader(Processed(accelerate(stock)), num_workers=1, **options)
    for result, image in zip(loader, IMAGES, strict=True):
        assert_same_output(result, stock(image, return_tensors="pt"))


@each_video_class
@pytest.mark.needs("av", "torchcodec")
def test_every_form_of_video_is_read_as_stock_reads_it(name, tmp_path):
    frames = [noise_image(96, 64, seed) for seed in range(4)]
    paths = [str(tmp_path / f"{number}.png") for number in range(4)]
    for frame, path in zip(frames, paths, strict=True):
        frame.save(path)
    arrays, clip = (
        [np.asarray(it) for it in frames],
        str(write_clip(tmp_path / "a.mp4", ticks=range(4))),
    )
    tensors = [torch.tensor(it).permute(2, 0, 1) for it in arrays]
    singles = [frames, arrays, tensors, np.stack(arrays), torch.stack(tensors), clip, paths]
    forms = [form for it in singles for form in (it, [it], [it, it], [[it]], [[it], [it]])]
    forms += [np.stack([arrays, arrays]), frames[0], arrays[0], [[paths, paths[:2]]]]
    ours, refused = accelerate(stock := video_processor(name)), []
    options = {"do_sample_frames": False, "return_tensors": "pt"}
    for number, form in enumerate(forms):
        expected = outcome(stock, form, **options)[0]
        result = outcome(ours, videos=form, **options)[0]
        if isinstance(expected, Exception):
            assert type(result) is type(expected), number
            refused.append(number)
        else:
            assert_same_output(result, expected, f"form {number}")
    assert min(refused, default=30) >= 30  # the versions differ about lists of paths, and oddities
    assert check(stock, [[paths]], **options)


@each_image_class
def test_a_call_may_name_its_device(name, kind):
    stock = image_processor(name, kind)
    ours = natively(accelerate(stock), images=IMAGES, device="cpu", return_tensors="pt")
    assert_same_output(ours, stock(IMAGES, return_tensors="pt"))


@each_video_class
def test_a_call_for_video_may_name_its_device(name):
    stock, clip = video_processor(name), np.stack([noise(64, 64)] * 2)
    options = {"device": "cpu", "do_sample_frames": False}
    assert_same_output(natively(accelerate(stock), clip, **options), stock(clip, **options))


def test_a_pillow_class_of_a_later_version_is_checked_before_it_is_trusted(monkeypatch):
    stock = image_processor("GotOcr2", "pil")
    monkeypatch.setattr(pillow, "_NEWEST_KNOWN", (4, 0))
    assert check(stock, IMAGES)
    monkeypatch.setattr(type(stock), "rescale", lambda self, image, *_, **__: image / 256)
    with pytest.warns(FallbackWarning, match="computes in another way"):
        assert_same_output(accelerate(stock)(IMAGES), stock(IMAGES))


@each_image_class
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
@pytest.mark.parametrize("is_first_call", [True, False])
def test_torchs_default_dtype_is_followed(name, kind, dtype, is_first_call):
    """A stock processor keeps the means of its first call, in the type that they had then."""
    ours = accelerate(stock := image_processor(name, kind))
    for processor in () if is_first_call else (ours, stock):
        processor(IMAGES, return_tensors="pt")
    with default_dtype(dtype):
        expected = stock(IMAGES, return_tensors="pt")
        assert_same_output(outcome(ours, IMAGES, return_tensors="pt")[0], expected)


@pytest.mark.parametrize("name", ["GotOcr2", "SmolVLM"])
def test_many_images_and_many_tiles_are_native(name):
    if (name, "torchvision") not in IN_FLOATS:
        assert check(image_processor(name), [noise_image(640, 480, it) for it in range(16)])
    stock = image_processor("GotOcr2", size={"height": 160, "width": 160}, min_patches=70)
    assert check(stock, IMAGES[0], max_patches=80, return_tensors="pt")
