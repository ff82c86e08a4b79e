"""Decoding, against Pillow."""

import base64
import io
import struct
import urllib.parse
import zlib

import numpy as np
import pytest
from image_support import LIMIT, MALFORMED, UNSUPPORTED, ImageDriver, Refused, picture, saved
from PIL import Image, ImageOps

FORMATS = ["PNG", "JPEG", "WEBP", "GIF"]


@pytest.fixture
def driver(build, tmp_path):
    return ImageDriver(build, tmp_path)


def shown(file):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA")
    white = Image.new("RGBA", image.size, "white")
    return np.asarray(Image.alpha_composite(white, image).convert("RGB"))


def check(driver, file):
    np.testing.assert_array_equal(driver.decode(file), shown(file))


def refusal(call, *arguments, **options):
    with pytest.raises(Refused) as caught:
        call(*arguments, **options)
    return caught.value.status, str(caught.value)


def chunk(kind, data=b""):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(size, rows, depth=8, colour=2, interlaced=False, before=b"", after=b""):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", *size, depth, colour, 0, 0, interlaced))
    pixels = chunk(b"IDAT", zlib.compress(rows, 1))
    return b"\x89PNG\r\n\x1a\n" + header + before + pixels + after + chunk(b"IEND")


def rows_of(pixels):
    return b"".join(b"\0" + row.tobytes() for row in pixels if row.size)


def turned(orientation, endian="<"):
    exif = Image.Exif()
    exif.endian = endian
    exif[0x0112] = orientation
    exif[0x010F] = "maker" * 200
    return exif


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        *[("PNG", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")],
        ("PNG", "P", {"bits": 4}),
        ("PNG", "P", {"transparency": bytes(range(200))}),
        ("PNG", "L", {"transparency": 0}),
        ("PNG", "RGB", {"transparency": (0, 0, 0)}),
        *[("JPEG", "RGB", {"subsampling": n}) for n in range(3)],
        *[("JPEG", mode, {"progressive": True}) for mode in ("L", "RGB", "CMYK")],
        ("JPEG", "L", {}),
        ("JPEG", "CMYK", {}),
        ("JPEG", "RGB", {"keep_rgb": True}),
        ("JPEG", "RGB", {"restart_marker_blocks": 2}),
        *[("WEBP", mode, {"lossless": n}) for mode in ("RGB", "RGBA") for n in (False, True)],
        *[("GIF", "P", {"interlace": n}) for n in (False, True)],
        ("GIF", "P", {"transparency": 0}),
        ("GIF", "L", {}),
    ],
)
def test_pixels_are_pillows(driver, kind, mode, options):
    for size in (1, 1), (37, 53):
        check(driver, saved(picture(*size, mode), kind, **options))


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "GIF", "MPO"])
def test_an_animation_gives_its_first_frame(driver, kind):
    later = [picture(30, 20, seed=seed) for seed in (1, 2)]
    check(driver, saved(picture(30, 20), kind, save_all=True, append_images=later))


def test_a_small_first_frame_lies_on_white(driver):
    image = Image.new("RGBA", (40, 30))
    image.paste(picture(10, 8), (12, 6))
    later = [picture(40, 30, "RGBA")]
    check(driver, saved(image, "WEBP", save_all=True, append_images=later, lossless=True))

    small = saved(picture(10, 8, "P"), "GIF")
    file = small[:6] + struct.pack("<HH", 40, 30) + small[10:]
    file = file.replace(b",\0\0\0\0\x0a\0\x08\0", b",\x0c\0\x06\0\x0a\0\x08\0")
    wanted = np.full((30, 40, 3), 255, np.uint8)
    wanted[6:14, 12:22] = shown(small)
    np.testing.assert_array_equal(driver.decode(file), wanted)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP"])
def test_exif_turns_a_picture(driver, kind):
    for orientation in range(10):
        exif = turned(orientation, "<>"[orientation % 2])
        check(driver, saved(picture(21, 13), kind, exif=exif))
    check(driver, saved(picture(21, 13), kind, exif=b"Exif\0\0II*\0\x08\0\0\0\0\0\0\0\0\0"))


def test_interlaced_png(driver):
    passes = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2)]
    exif = chunk(b"eXIf", turned(6).tobytes()[6:])
    for size in (1, 1), (1, 9), (9, 1), (3, 2), (37, 53):
        pixels = np.asarray(picture(*size, "RGBA"))
        rows = b"".join(rows_of(pixels[y::dy, x::dx]) for y, dy, x, dx in [*passes, (1, 2, 0, 1)])
        check(driver, png(size, rows, colour=6, interlaced=True, after=exif))


@pytest.mark.parametrize(("colour", "channels"), [(0, 1), (2, 3)])
def test_sixteen_bits_are_scaled(driver, colour, channels):
    """Pillow clips grey of that depth, and drops the low byte of colours."""
    values = np.random.default_rng(0).integers(0, 65536, (20, 30, channels))
    file = png((30, 20), rows_of(values.astype(">u2")), 16, colour)
    assert (driver.decode(file) == np.rint(values / 257)).all()


def test_png_chunks_about_colour_change_nothing(driver):
    pixels = np.asarray(picture(20, 10))
    text = chunk(b"zTXt", b"k\0\0" + zlib.compress(bytes(1 << 20)))
    for extra in chunk(b"gAMA", struct.pack(">I", 100000)), chunk(b"iCCP", b"bad"), text * 9000:
        assert (driver.decode(png((20, 10), rows_of(pixels), before=extra)) == pixels).all()


def test_ycck_jpeg(driver):
    file = bytearray(saved(picture(30, 20, "CMYK"), "JPEG"))
    plain = driver.decode(bytes(file))
    file[file.index(b"Adobe") + 11] = 2
    check(driver, bytes(file))
    assert (driver.decode(bytes(file)) != plain).any()


@pytest.mark.parametrize("kind", FORMATS)
def test_data_after_the_end_is_ignored(driver, kind):
    file = saved(picture(30, 20), kind)
    assert (driver.decode(file + b"\xff\xda\0\2 ftypmp42" * 500) == shown(file)).all()


def test_a_samsung_panorama_has_a_trailer_for_its_end_marker(driver):
    file = saved(picture(90, 20), "JPEG", exif=turned(6))
    for video in bytes(99), b"\xff\xda\0\2" * 99, b"\xff\xe1\xff\xff":
        trailer = b"\0\0\1\2 ftypmp42" + video + b"SEFH\x0c\0\0\0SEFT"
        assert (driver.decode(file[:-2] + trailer) == shown(file)).all()
        assert refusal(driver.decode, file[:-2] + trailer[:-1])[0] in (MALFORMED, LIMIT)
    jpeg = saved(picture(8, 8), "JPEG", progressive=True)
    scans = jpeg[jpeg.rindex(b"\xff\xda") : -2] * 100
    assert "scans" in refusal(driver.decode, jpeg[:-2] + scans + b"SEFT")[1]


@pytest.mark.parametrize(("mode", "lossless"), [("RGB", False), ("RGBA", False), ("RGBA", True)])
def test_checking_a_webp_file_finds_what_decoding_does(driver, mode, lossless):
    """The driver asserts that the two agree."""
    file, refused = saved(picture(40, 70, mode), "WEBP", lossless=lossless), 0
    for at in range(30, len(file) - 8, len(file) // 16):
        try:
            driver.decode(file[:at] + b"\xff" * 8 + file[at + 8 :])
        except Refused:
            refused += 1
    assert refused


def test_stray_bytes_between_jpeg_segments(driver):
    file = saved(picture(30, 20), "JPEG")
    assert (driver.decode(file.replace(b"\xff\xdb", b"\0\0\xff\xff\xdb", 1)) == shown(file)).all()


def test_padding_between_gif_records(driver):
    check(driver, saved(picture(30, 20), "GIF")[:-1] + b"\0\0;")


def test_a_phones_largest_photo(driver):
    photo = Image.new("L", (8064, 6048), 200)
    photo.paste(0, (0, 0, 64, 64))
    pixels = driver.decode(saved(photo, "JPEG", exif=turned(6)), memory=200)
    assert pixels.shape == (8064, 6048, 3)
    assert (pixels[0, -1, 0], pixels[0, 0, 0], pixels[-1, -1, 0]) == (0, 200, 200)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_truncated_file_is_refused(driver, kind):
    file = saved(picture(40, 30), kind, exif=turned(1))
    for size in (12, 13, 40, len(file) // 2, len(file) - 2, len(file) - 1):
        status, message = refusal(driver.decode, file[:size])
        assert status == MALFORMED and "truncated" in message


def test_missing_pixels_are_not_made_up(driver):
    for progressive in False, True:
        file = saved(picture(80, 60), "JPEG", progressive=progressive)
        assert "truncated" in refusal(driver.decode, file[:-200] + b"\xff\xd9")[1]
    assert refusal(driver.decode, png((10, 10), bytes(31 * 9)))[0] == MALFORMED


def test_bombs_are_refused_in_little_memory(driver):
    jpeg = saved(picture(8, 8), "JPEG", progressive=True)
    scan = jpeg[jpeg.rindex(b"\xff\xda") : -2]
    gif = saved(picture(8, 8), "GIF")
    webp = saved(picture(8, 8), "WEBP", lossless=True)
    padding = b"JUNK\0\0\0\0" * 70000
    for file, words in [
        (png((9000, 9000), b""), "9000 x 9000"),
        (png((2**31 - 1, 2**31 - 1), b""), "too large"),
        (png((70000, 1), b""), "70000 x 1"),
        (png((1, 1), bytes(4), before=chunk(b"tEXt") * 70000), "chunks"),
        (jpeg.replace(b"\x08\0\x08\0\x08\3", b"\x08\xf0\0\xf0\0\3"), "61440 x 61440"),
        (jpeg[:-2] + scan * 100 + jpeg[-2:], "scans"),
        (jpeg[:2] + b"\xff\xfe\0\2" * 70000 + jpeg[2:], "segments"),
        (gif[:6] + b"\xff" * 4 + gif[10:], "65535 x 65535"),
        (gif[:-1] + b"!\xfe\0" * 70000 + b";", "frames"),
        (webp[:21] + b"\xff\xff\xff\x0f" + webp[25:], "16384 x 16384"),
        (b"RIFF" + struct.pack("<I", len(webp + padding) - 8) + webp[8:] + padding, "chunks"),
    ]:
        status, message = refusal(driver.decode, file, memory=32)
        assert status == LIMIT and words in message
    assert "64 MiB" in refusal(driver.decode, gif + bytes(64 << 20))[1]
    assert "more pixels than" in refusal(driver.decode, png((1, 1), bytes(32 << 20)), memory=32)[1]


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [
        ("RGB", "JPEG", {"exif": turned(6)}),
        ("CMYK", "JPEG", {"progressive": True}),
        ("RGBA", "PNG", {"compress_level": 1}),
        ("P", "GIF", {}),
        ("RGB", "WEBP", {"method": 0}),
        ("RGBA", "WEBP", {"method": 0, "lossless": True, "quality": 0}),
    ],
)
def test_the_header_tells_the_memory_that_decoding_takes(driver, mode, kind, options):
    file = saved(picture(30, 20, mode).resize((3000, 2000), Image.NEAREST), kind, **options)
    mib = (driver.run("decode", file)[0]["bytes"] + len(file)) >> 20
    driver.decode(file, memory=mib + 6)
    assert "memory" in refusal(driver.decode, file, memory=mib * 3 // 4)[1]


def test_exif_values_that_overlap_take_little_memory(driver):
    entries = [struct.pack("<HHII", 0x010F, 7, 60000, 8)] * 5000
    entries.append(struct.pack("<HHII", 0x0112, 3, 1, 6))
    exif = b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", 5001) + b"".join(entries) + bytes(4)
    assert driver.decode(saved(picture(9, 5), "JPEG", exif=exif), memory=32).shape == (9, 5, 3)


def test_other_formats_are_refused_by_name(driver):
    files = {kind: saved(picture(16, 16), kind) for kind in ("TIFF", "BMP", "PDF", "AVIF", "ICO")}
    files["HEIC"] = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"
    files["SVG"] = b'<?xml version="1.0"?>\n<svg xmlns="http://www.w3.org/2000/svg"/>'
    for kind, file in files.items():
        status, message = refusal(driver.decode, file)
        assert status == UNSUPPORTED and f"in the {kind} format" in message


@pytest.mark.parametrize("extra", range(3))
def test_urls_as_clients_write_them(driver, extra):
    file = saved(picture(90, 90), "JPEG") + bytes(extra)
    text = base64.b64encode(file)
    heads = ["image/jpeg", "image/jpg", "IMAGE/JPEG", "", "application/octet-stream", "image/*"]
    for url in [
        *(f"data:{head};base64,".encode() + text for head in heads),
        b" DATA:image/jpeg;charset=utf-8; base64," + text + b"\n",
        b"data:image/jpeg;base64," + urllib.parse.quote(text).encode(),
        b"data:image/jpeg," + urllib.parse.quote(file).encode(),
        text,
        base64.urlsafe_b64encode(file).rstrip(b"="),
        base64.encodebytes(file).replace(b"\n", b"\r\n"),
    ]:
        assert driver.run("url", url)[1] == file


def test_bad_urls_say_why(driver):
    text = base64.b64encode(saved(picture(9, 9), "PNG"))
    for url, words in [
        (b"data:image/jpeg;base64," + text, "labelled image/jpeg, but its data is PNG"),
        (b"data:image/png;base64,aGVsbG8=", "labelled image/png, but its data is in no known"),
        (b"data:image/png," + text, ";base64"),
        (b"data:image/png;base64", "no comma"),
        (b"data:image/png;base64,", "empty"),
        (b"", "empty"),
        (b"data:image/svg+xml,%3Csvg/%3E", "SVG"),
        (text[:20] + b"*" + text[20:], "not valid base64"),
        (text[:20] + b"=" + text[20:], "not valid base64"),
        (b"aGVsbG8=", "not a PNG, JPEG, WebP or GIF"),
        (b"https://example.invalid/cat.png", "never fetched"),
        (b"file:///cat.png", "never fetched or opened"),
        (b"./cat.png", "paths are never opened"),
    ]:
        assert words in refusal(driver.run, "url", url)[1]
