"""Random JPEG and PNG files, with odd metadata and with damage."""

import io
import struct
import zlib

from PIL import Image

from stoker.frontend.decoders.metadata import join_png, jpeg_segment, png_chunk
from stoker.frontend.recording.recorder import FEWEST_PIXELS
from tests.support import picture

XMP = b'http://ns.adobe.com/xap/1.0/\0<x tiff:Orientation="6"/>'


def tiff(orientation, order=">", before=(), gap=0):
    entries = [*before, (0x112, 3, 1, struct.pack(f"{order}H", orientation))]
    start = struct.pack(f"{order}HI{gap}xH", 42, 8 + gap, len(entries))
    packed = (struct.pack(f"{order}HHI4s", *entry) for entry in entries)
    return (b"MM" if order == ">" else b"II") + start + b"".join(packed) + bytes(4)


def random_tiff(rng):
    # OpenCV gives up at a maker's name that lies outside the data.
    before = rng.choice([(), (), [(0x10F, 2, 99, b"\1\1\1\1")], [(0x112, 4, 1, b"\0\3\0\3")]])
    whole = tiff(rng.randrange(10), rng.choice("<>"), before, rng.choice([0, 0, 4]))
    return whole[: rng.choice([None, None, None, rng.randrange(len(whole))])]


def random_size(rng):
    """It is just large enough for the core, and often thin."""
    side = rng.choice([1, 2, rng.randint(3, 90), rng.randint(3, 90)])
    return rng.sample([side, FEWEST_PIXELS // side + rng.randint(1, 20)], 2)


def random_jpeg(rng):
    image = picture(*random_size(rng), seed=rng.randrange(99))
    options = {"quality": rng.randint(5, 100), "progressive": rng.random() < 0.3}
    options["restart_marker_blocks"] = rng.choice([0, 0, 2])
    options |= rng.choice([{"keep_rgb": True}, *({"subsampling": own} for own in (0, 1, 2, 2))])
    mode = rng.choice(["RGB"] * 7 + ["L", "L", "CMYK"])
    image.convert(mode).save(file := io.BytesIO(), "JPEG", **options)
    contents = file.getvalue()
    for _ in range(rng.choice([0, 1, 1, 2])):
        start = rng.choice([b"Exif\0\0"] * 4 + [b"Exif\0\xff", b"Other\0"])
        body = XMP if rng.random() < 0.2 else start + random_tiff(rng)
        # The last scan is the first, unless the file is progressive.
        at = rng.choice([2, 2, 2, 2, contents.rindex(b"\xff\xda"), len(contents) - 2])
        contents = contents[:at] + jpeg_segment(0xE1, body) + contents[at:]
    return contents


def random_chunk(rng, kind):
    profile = (b"Exif\0\0" + tiff(6)).hex()
    return rng.choice(
        [
            (b"gAMA", rng.choice([0, 45455, 100000, 220000]).to_bytes(4)),
            (b"sRGB", bytes([rng.randrange(5)])),
            (b"cHRM", rng.randbytes(32)),
            (b"tRNS", bytes({0: 2, 2: 6}[kind]) if kind in (0, 2) else rng.randbytes(2)),
            (b"bKGD", rng.randbytes(rng.choice([1, 2, 3, 6]))),
            (b"sBIT", bytes([rng.randint(1, 8)] * rng.randint(1, 4))),
            (b"PLTE", rng.randbytes(12)),
            (b"eXIf", random_tiff(rng)),
            (b"tEXt", b"Comment\0text"),
            (b"tEXt", f"Raw profile type exif\0\nexif\n{len(profile) // 2}\n{profile}\n".encode()),
            (b"tEXt", f"Raw profile type APP1\0\napp1\n{len(profile) // 2}\n{profile}\n".encode()),
            (b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + XMP[29:]),
            (b"iCCP", b"name\0\0" + zlib.compress(bytes(200))),
            (b"cICP", b"\x09\x10\0\1"),
            (b"acTL", struct.pack(">II", 1, 0)),
            (b"prVt", rng.randbytes(3)),
            (b"IDAT", b""),
        ]
    )


def random_png(rng):
    kind, depth = rng.choice(
        [(0, 8), (0, 16), (2, 8), (6, 8), (3, 8)] * 3 + [(3, 1), (3, 4), (0, 2), (4, 8), (2, 16)]
    )
    height, width = random_size(rng)
    length = (width * depth * {2: 3, 4: 2, 6: 4}.get(kind, 1) + 7) // 8
    rows = [bytes([rng.randrange(5)]) + rng.randbytes(length) for _ in range(min(height, 40))]
    data = zlib.compress(b"".join(rng.choices(rows, k=height)), 1)
    if rng.random() < 0.1:
        data = b"\x08\x1d" + data[2:]  # It claims a window of 256 bytes.
    chunks = [(b"PLTE", rng.randbytes(3 * rng.choice([1 << depth, 2, 256])))] if kind == 3 else []
    cut = rng.choice([len(data), rng.randrange(len(data))])
    chunks += [(b"IDAT", part) for part in (data[:cut], data[cut:]) if part]
    for _ in range(rng.choice([0, 1, 1, 3])):
        chunks.insert(rng.choice([0, int(kind == 3), len(chunks)]), random_chunk(rng, kind))
    header = b"IHDR", struct.pack(">IIBB3x", width, height, depth, kind)
    return join_png(png_chunk(*chunk) for chunk in (header, *chunks))


def damage(rng, contents):
    at = rng.choice([rng.randrange(len(contents)), len(contents) - rng.randint(1, 14)])
    return rng.choice(
        [
            contents[:at],
            contents[:at] + rng.randbytes(1) + contents[at + 1 :],
            contents[:at] + rng.randbytes(1) + contents[at + 1 :],
            contents[:at] + rng.randbytes(5) + contents[at:],
            contents + rng.randbytes(9),
        ]
    )


def random_file(rng):
    contents = rng.choice([random_jpeg, random_png])(rng)
    return damage(rng, contents) if rng.random() < 0.3 else contents


def save(path, mode="RGB", seed=0, **options):
    image = picture(60 + seed, 75, seed=seed)
    deep = Image.frombytes("I;16", image.size, image.tobytes())
    (deep if mode == "I;16" else image.convert(mode)).save(path, **options)
    return path
