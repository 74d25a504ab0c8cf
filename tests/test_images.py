"""Read images of every supported format, mode and source type."""

import io
import struct
import threading
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFilter

import stn_core as stn
from stn_core.data import decode
from stn_core.data.image_kind import detect_image_kind
from stn_core.data.images import to_png
from tests.toys import GALLERY, encode_image

SHAPE = (3, 32, 32)
QUADRANTS = Image.fromarray(
    np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [0, 0, 0]]], np.uint8)
).resize((64, 64), Image.Resampling.NEAREST)
STROKES = {
    1: [[(0.55, 0), (0.45, 1)]],
    2: [[(0.15, 0.2), (0.4, 0), (0.7, 0.1), (0.7, 0.4), (0.1, 1), (0.9, 0.97)]],
    4: [[(0.25, 0), (0.1, 0.55), (0.85, 0.55)], [(0.7, 0.05), (0.62, 1)]],
    7: [[(0.1, 0.03), (0.8, 0), (0.4, 1)]],
}


def read_at_shape(content):
    return stn.read_image(content, shape=SHAPE)


def draw_digit(image, digit, ink, *, origin, size, width):
    for stroke in STROKES[digit]:
        points = [(origin[0] + size * x, origin[1] + size * y) for x, y in stroke]
        ImageDraw.Draw(image).line(points, ink, width, joint="curve")
    return image


@pytest.mark.parametrize("format", ["HEIF", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "JPEG", "MPO"])
def test_formats_are_read_by_content(format, tmp_path):
    frames = {"save_all": True, "append_images": [QUADRANTS.rotate(90)]} if format == "MPO" else {}
    (tmp_path / "IMG.JPG").write_bytes(encode_image(QUADRANTS, format, **frames))
    assert (
        read_at_shape(tmp_path / "IMG.JPG") - read_at_shape(encode_image(QUADRANTS))
    ).abs().mean() < 0.03


@pytest.mark.parametrize("mode", ["P", "RGBA", "CMYK", "LA", "1"])
def test_modes_are_converted_as_in_a_viewer(mode):
    image = QUADRANTS.convert("L").point(lambda v: 255 * (v > 50)) if mode in "LA1" else QUADRANTS
    pixels = read_at_shape(encode_image(image.convert(mode), "TIFF"))
    assert torch.allclose(pixels, read_at_shape(encode_image(image)), atol=0.01)


@pytest.mark.parametrize("format", ["JPEG", "HEIF", "TIFF", "WEBP"])
def test_exif_rotation_is_applied_once(format):
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = encode_image(QUADRANTS.rotate(90), format, exif=exif.tobytes())
    assert (read_at_shape(stored) - read_at_shape(encode_image(QUADRANTS))).abs().mean() < 0.03


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_16_bit_ramp_has_mean_one_half(format):
    ramp = Image.fromarray(np.tile(np.linspace(0, 65535, 64).astype(np.uint16), (64, 1)))
    assert float(read_at_shape(encode_image(ramp, format)).mean()) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("ink", ["black", "white"])
def test_digit_on_transparent_background_is_classified(ink, mnist):
    image = draw_digit(Image.new("RGBA", (200, 200)), 7, ink, origin=(40, 30), size=130, width=14)
    assert mnist(stn.read_image(encode_image(image), mnist)[None]).argmax() == 7


@pytest.mark.parametrize("background", ["plain", "table", "ruled"])
@pytest.mark.parametrize("digit", STROKES)
def test_photo_of_pen_digit_is_prepared_like_mnist(digit, background, mnist):
    rng = np.random.default_rng(digit)
    paper = np.linspace(140, 225, 1600) + rng.normal(0, 4, (1200, 1600))
    if background == "table":
        paper[:, :120] = paper[-90:] = 50
    if background == "ruled":
        paper[np.arange(1200) % 110 < 4] *= 0.65
    photo = Image.fromarray(paper.astype(np.uint8)).convert("RGB")
    draw_digit(photo, digit, (30, 40, 110), origin=(1050, 160), size=300, width=7)
    ImageDraw.Draw(photo).ellipse((400, 800, 408, 808), "black")
    content = encode_image(photo.filter(ImageFilter.GaussianBlur(1)), "JPEG")
    assert detect_image_kind(content) == "digit"
    x = stn.read_image(content, mnist)
    rows = x[0].sum(1)
    assert int((rows > 0).sum()) == 20
    assert float((rows * torch.arange(28)).sum() / rows.sum()) == pytest.approx(14, abs=2)
    assert stn.certify(mnist, x, sigma=0.25, n=100, seed=0).label == digit


def test_enlarged_and_inverted_digits_keep_their_class(mnist):
    for file in (GALLERY / "mnist").iterdir():
        large = Image.open(file).resize((300, 300))
        for image in (large, large.point(lambda v: 255 - v)):
            assert mnist(stn.read_image(encode_image(image), mnist)[None]).argmax() == int(
                file.stem[-1]
            )


@pytest.mark.parametrize("data", ["mnist", "cifar10"])
def test_model_input_is_unchanged(data):
    model = stn.load_model(f"{data}-stn")
    for file in (GALLERY / data).iterdir():
        pixels = np.atleast_3d(np.asarray(Image.open(file))).transpose(2, 0, 1)
        x = stn.read_image(file, model)
        assert torch.equal(x, torch.tensor(pixels) / 255)
        assert torch.equal(stn.read_image(io.BytesIO(to_png(x)), model), x)


@pytest.mark.parametrize("size", [(1, 1), (3000, 2), (50, 50)])
def test_blank_image_of_any_size_stays_blank(size, mnist, cifar):
    for model in (mnist, cifar):
        assert not stn.read_image(encode_image(Image.new("RGB", size)), model).any()


def encode_npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def create_png_claiming_size(size):
    png = encode_image(QUADRANTS)
    header = b"IHDR" + struct.pack(">II", size, size) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


@pytest.mark.parametrize(
    ("create_content", "message"),
    [
        (lambda: b"", "empty"),
        (lambda: b"%!PS-Adobe-3.0 EPSF-3.0", "not an image"),
        (lambda: encode_image(QUADRANTS, "JPEG")[:-60], "cut short"),
        (lambda: encode_image(QUADRANTS)[:-60], "cut short"),
        (lambda: encode_image(QUADRANTS, "HEIF")[:-60], "cut short|damaged"),
        (lambda: bytes(50_000_001), "50 MB"),
        (lambda: create_png_claiming_size(11_000), "120 megapixels"),
        (lambda: create_png_claiming_size(60_000), "120 megapixels"),
        (lambda: "no such file.png", "cannot be opened"),
        (lambda: encode_npy(np.array([print], object)), "numbers, got dtype object"),
        (lambda: encode_npy(np.zeros(SHAPE))[:-8], "cut short"),
        (lambda: encode_npy(np.zeros(SHAPE))[:30], "header"),
        (lambda: encode_npy(np.zeros((2, *SHAPE))), "one image"),
        (lambda: np.full(SHAPE, 200.0), r"in \[0, 1\].*from 200 to 200"),
        (lambda: np.full(SHAPE, np.nan), "nan"),
        (lambda: None, "got NoneType"),
    ],
)
def test_invalid_file_raises_input_error_with_cause(create_content, message):
    with pytest.raises(stn.InputError, match=message):
        read_at_shape(create_content())


def test_webp_has_its_own_pixel_limit(monkeypatch):
    monkeypatch.setattr(decode, "MAX_WEBP_MEGAPIXELS", 0.004)
    assert read_at_shape(encode_image(QUADRANTS)).shape == SHAPE
    with pytest.raises(stn.InputError, match=r"0\.004 megapixels"):
        read_at_shape(encode_image(QUADRANTS, "WEBP"))


def test_pil_images_and_arrays_match_the_file(cifar):
    path = GALLERY / "photos" / "photo-cat.jpg"
    expected, image = stn.read_image(path, cifar), Image.open(path)
    array = np.array(image)
    for source in (image, array, array.astype(int), torch.tensor(array).permute(2, 0, 1)):
        assert torch.equal(stn.read_image(source, cifar), expected)
    assert torch.allclose(stn.read_image(array / 255, cifar), expected, atol=0.01)


def test_npy_is_read_by_content_at_full_precision(cifar, mnist, tmp_path):
    for model in (cifar, mnist):
        x = torch.rand(model.card.input_shape, generator=torch.Generator().manual_seed(0))
        for array in (x.numpy(), x[None].double().numpy(), np.asfortranarray(x.permute(1, 2, 0))):
            (tmp_path / "attacked.png").write_bytes(encode_npy(array))
            assert torch.equal(stn.read_image(tmp_path / "attacked.png", model), x)


@pytest.mark.parametrize("mode", ["I;16", "F", "P", "RGBA"])
def test_conversion_in_strips_matches_whole_image(mode, monkeypatch):
    values = np.random.default_rng(0).integers(0, 2**16, (101, 67), np.uint16)
    image = Image.fromarray(values if mode == "I;16" else (values >> 8).astype(np.uint8))
    expected = decode.convert_for_display(image.convert(mode), 20)
    monkeypatch.setattr(decode, "_STRIP_PIXELS", 500)
    assert decode.convert_for_display(image.convert(mode), 20) == expected


def test_large_images_are_decoded_on_one_thread_without_full_size_copies(monkeypatch):
    content = encode_image(Image.new("I;16", (4000, 4000), 2**15), compress_level=1)
    threads, convert = set(), decode.convert_for_display

    def record_thread(*arguments):
        threads.add(threading.get_ident())
        return convert(*arguments)

    monkeypatch.setattr(decode, "convert_for_display", record_thread)
    tracemalloc.start()
    with ThreadPoolExecutor(3) as pool:
        images = list(pool.map(read_at_shape, [content] * 3))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(threads) == 1
    assert peak_bytes < 4 * 4000**2  # the size of one float32 copy
    assert all(float(image.mean()) == pytest.approx(0.5, abs=0.01) for image in images)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_large_image_is_decoded_in_data_loader_worker():
    content = encode_image(Image.new("L", (1100, 1100), 51))
    expected = read_at_shape(content)
    loader = torch.utils.data.DataLoader(
        [content], None, num_workers=1, collate_fn=read_at_shape, timeout=60
    )
    assert torch.equal(next(iter(loader)), expected)


@pytest.mark.parametrize(
    ("directory", "kind"), [("mnist", "digit"), ("cifar10", "thumbnail"), ("photos", "photo")]
)
def test_image_kind_is_detected_from_pixels(directory, kind):
    files = sorted((GALLERY / directory).iterdir())
    assert {detect_image_kind(file) for file in files} == {kind}
    assert {
        detect_image_kind(Image.open(file).convert("L").resize((300, 300))) for file in files[:4]
    } == {"digit" if kind == "digit" else "photo"}
