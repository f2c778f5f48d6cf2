import numpy as np
import pytest
from PIL import Image

from npusim import FormatError, UsageError
from npusim.dataset.images import ImageInput, image_files, read_images
from npusim.dataset.preprocessing import Preprocessing
from npusim.dataset.quantisation import dequantised, quantised
from npusim.program import Buffer, Purpose, Tensor

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
GREY = PIXELS[..., :1]
UNIT = Preprocessing((0, 1))


def tensor(shape=(1, 6, 8, 3), dtype="int8", scale=1 / 255, zero_point=-128):
    return Tensor("image", shape, np.dtype(dtype), Buffer(Purpose.TENSOR, 0), 0, scale, zero_point)


def stored(pixels):
    return (pixels[None].astype(int) - 128).astype(np.int8)


@pytest.fixture
def read(tmp_path):
    def read(image, to=None, how=UNIT, name="image.png", **options):
        (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(tmp_path / name, **options)
        return read_images([tmp_path / name], to or tensor(), how)[0]

    return read


def test_quantising_rounds_ties_away_from_zero_and_saturates():
    halves = tensor(scale=0.5, zero_point=3)
    assert quantised([-1e9, -0.75, -0.25, 0.2, 0.25, 0.75, np.inf], halves).tolist() == [
        -128,
        1,
        2,
        3,
        4,
        5,
        127,
    ]
    every = np.arange(-128, 128, dtype=np.int8)
    assert np.array_equal(quantised(dequantised(every, tensor()), tensor()), every)
    with pytest.raises(UsageError, match="NaN"):
        quantised([np.nan], halves)
    with pytest.raises(UsageError, match="no scale"):
        quantised([1.0], tensor(scale=None))


def opaque_palette():
    image = Image.fromarray(np.arange(48, dtype=np.uint8).reshape(6, 8)).convert("P")
    image.putpalette(PIXELS.tobytes())
    return image


@pytest.mark.parametrize(
    ("image", "options"),
    [
        (PIXELS, {}),
        (opaque_palette(), {}),
        (opaque_palette(), {"transparency": 200}),  # an entry that no pixel uses
        (Image.fromarray(PIXELS).convert("RGBA"), {}),
        (PIXELS, {"name": "a PNG in truth.JPG", "format": "PNG"}),
    ],
)
def test_every_way_to_store_the_same_colours(read, image, options):
    assert np.array_equal(read(image, **options), stored(PIXELS))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "image",
    [
        GREY[..., 0],
        GREY.repeat(3, 2),
        GREY[..., 0].astype(np.uint16) * 257,
        Image.fromarray(GREY[..., 0]).convert("LA"),
    ],
    ids=["8 bits", "as RGB", "16 bits", "with alpha"],
)
def test_every_way_to_store_the_same_greys(read, image, channels):
    assert np.array_equal(read(image, tensor((1, 6, 8, channels))), stored(GREY.repeat(channels, 2)))


def test_16_bits_reach_an_input_that_can_hold_them(read):
    levels = np.arange(48, dtype=np.uint16).reshape(6, 8) * 1001
    wide = tensor((1, 6, 8), "int16", 1 / 65535, -32768)
    assert np.array_equal(read(levels, wide)[0], levels.astype(int) - 32768)


def test_an_image_is_turned_as_its_exif_says(read):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    assert np.array_equal(read(np.rot90(PIXELS), exif=exif), stored(PIXELS))
    smooth = np.linspace(0, 255, 48).astype(np.uint8).reshape(6, 8, 1).repeat(3, 2)
    photo = read(np.rot90(smooth), name="photo.jpg", exif=exif, quality=100)
    assert np.abs(photo.astype(int) - stored(smooth)).max() <= 2


def test_channels_first_with_a_mean_and_deviation(read):
    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    found = read(PIXELS, tensor((1, 3, 6, 8), "float32", None, 0), Preprocessing((0, 1), mean, std))
    np.testing.assert_allclose(found[0], ((PIXELS / 255 - mean) / std).transpose(2, 0, 1), rtol=1e-6)


def test_other_channels_on_request(read):
    assert np.array_equal(read(PIXELS, how=Preprocessing((0, 1), colour="bgr")), stored(PIXELS[..., ::-1]))
    grey = read(PIXELS, tensor((1, 6, 8, 1)), Preprocessing((0, 1), colour="grey"))
    assert np.abs(grey[0, ..., 0].astype(int) + 128 - PIXELS @ [0.299, 0.587, 0.114]).max() <= 0.51


def test_resizing_on_request(read):
    framed = np.pad(PIXELS, ((0, 0), (5, 5), (0, 0)))
    assert np.array_equal(read(framed, how=Preprocessing((0, 1), resize="crop")), stored(PIXELS))
    stretched = read(framed, how=Preprocessing((0, 1), resize="stretch"))
    assert (stretched[0, :, 0] == -128).all() and (stretched[0, :, 4] > -128).all()


def test_a_range_is_in_integers_where_the_file_has_no_scale(read):
    bare = tensor(scale=None, zero_point=0)
    assert np.array_equal(read(PIXELS, bare, Preprocessing((-128, 127))), stored(PIXELS))
    with pytest.raises(UsageError, match="no scale, so give the range as integers"):
        read(PIXELS, bare)


@pytest.mark.parametrize(
    ("image", "to", "how", "message"),
    [
        (PIXELS[:5], None, UNIT, "8 pixels wide and 5 high.*--resize"),
        (PIXELS, tensor((1, 6, 8, 1)), UNIT, "in colour.*--colour grey"),
        (np.dstack([PIXELS, GREY]), None, UNIT, "partly transparent"),
        (PIXELS, None, Preprocessing((0, 255)), "from 0 to 255, but input 'image' holds values from 0 to 1"),
        (PIXELS, tensor(scale=1), UNIT, "from 0 to 1, but input 'image' holds values from 0 to 255"),
        (PIXELS, tensor((1, 3, 3, 3)), UNIT, "not plainly one image"),
        (PIXELS, tensor((1, 144)), UNIT, "not plainly one image"),
        (PIXELS, tensor((2, 6, 8, 3)), UNIT, "not plainly one image"),
        (PIXELS, None, Preprocessing((0, 1), mean=(0, 0)), "--mean has 2 values"),
    ],
)
def test_nothing_is_guessed(read, image, to, how, message):
    with pytest.raises(UsageError, match=message):
        read(image, to, how)


def test_damaged_files(tmp_path):
    Image.fromarray(PIXELS).save(path := tmp_path / "image.png")
    for content in path.read_bytes()[:80], b"", b"text":
        path.write_bytes(content)
        with pytest.raises(FormatError, match=r"image\.png"):
            read_images([path], tensor(), UNIT)


def test_arrays_of_pixels():
    reader, first = ImageInput(tensor(), UNIT), ImageInput(tensor((1, 3, 6, 8)), UNIT)
    assert np.array_equal(reader.from_array(PIXELS, ""), stored(PIXELS))
    assert np.array_equal(reader.from_array(np.stack([PIXELS] * 2), ""), [stored(PIXELS)] * 2)
    for pixels in PIXELS, PIXELS.transpose(2, 0, 1):
        assert np.array_equal(first.from_array(pixels, ""), stored(PIXELS).transpose(0, 3, 1, 2))


def test_what_a_folder_holds(tmp_path):
    images = ["a/2.JPG", "a/b/1.jpeg", "c.png"]
    for name in [
        *images,
        ".DS_Store",
        "a/._2.JPG",
        ".git/x.png",
        "__MACOSX/c.png",
        "Thumbs.db",
        "labels.txt",
    ]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert image_files(tmp_path) == [tmp_path / name for name in images]
    (tmp_path / "d.webp").touch()
    with pytest.raises(UsageError, match=r"d\.webp is neither PNG nor JPEG"):
        image_files(tmp_path)
