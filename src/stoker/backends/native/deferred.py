"""Renders deferred images on the calling thread, through the cache and with shared decodes."""

import math
from functools import cache
from typing import Any

import numpy as np
from PIL import Image, ImageFile, _imaging

from stoker import _core
from stoker.backends.native.encode import core_arguments
from stoker.backends.native.handoff import planes_of
from stoker.cache.recorded import RecordedCache
from stoker.frontend.patches import is_library_code
from stoker.frontend.recording.nodes import PLANES, Node
from stoker.frontend.recording.recorder import pack
from stoker.ir.primitives import AddBorder, BoxBlur, Crop, Primitive, Resample, Size, Warp
from stoker.rng.generators import has_drawn

# Any other primitive is cheap and keeps the size, so storing after it would gain nothing.
_WORTH_STORING_AFTER = Crop, AddBorder, Resample, Warp, BoxBlur
# Up to this many pixels, a copy is quicker than setting up a view.
_MOST_PIXELS_PACKED = 1 << 14
# Other libraries get keys of their own, because Pillow decodes some damaged files that they refuse.
_NOT_FROM_PILLOW = 1 << 63
# The user may have replaced it by the time that a file is rendered.
_JPEG_DECODER = _imaging.jpeg_decoder


@cache
def levels_output(mode: str, interleaved: bool) -> _core.Output:
    return _core.Output.of_bytes(PLANES[mode], interleaved, np.empty(0, np.uint8))


class NodeRenderer:
    def __init__(self, stored: RecordedCache, memory: _core.Recycler) -> None:
        self._memory = memory
        self.has_cache = stored.keeps_pixels
        self._stored = stored
        # How the files' decodes went: see `Counters`.
        self.hits = self.misses = self.own_decoder = self.sought = 0
        # A sample may make several views of one file. This is the depth at which the last sample's
        # views diverged, and the node whose pixels are kept in case this sample's do so too.
        self._branch_depth: int | None = None
        self._guess: Node | None = None

    def end_batch(self) -> None:
        """Drops the guessed node, which would keep its pixels alive and form a cycle."""
        self._judge_guess()

    def accept(self, root: Node) -> bool:
        file = root.file
        assert file is not None
        if self._stored.has_seen(file) or file.cannot_fail(self._memory):
            return True
        if file.format == "PNG":
            return False
        # Only decoding tells whether all the scans of a progressive file are sound.
        planes = self._memory.planes(root.shape)
        if _core.render(file, [], levels_output(root.mode, False), planes.address, root.byte_count):
            root.keep(planes)
        return root.pixels is not None

    def decode(
        self, file: _core.Encoded, steps: list[Primitive], mode: str, address: int, has_name: bool
    ) -> bool:
        """The steps only reorder values. Unlike `write`, it never turns to Pillow."""
        size = Size(*file.shape[1:])
        source = self._whole_picture(file, has_name) if self.has_cache else file
        arguments = [core_arguments(step, size, size) for step in steps]
        count = PLANES[mode] * size.height * size.width
        if source is None or not _core.render(
            source, arguments, levels_output(mode, True), address, count
        ):
            return False
        self.own_decoder += file.own_decoder
        return True

    def _whole_picture(
        self, file: _core.Encoded, has_name: bool
    ) -> _core.Planes | _core.Encoded | None:
        """Its pixels if they are stored or worth storing, and None if decoding those fails."""
        stored, key = self._stored, file.prefix_keys([])[0] ^ _NOT_FROM_PILLOW
        if (pixels := stored.recall(file, [key], self._memory)[1]) is not None:
            self.hits += 1
            return pixels
        self.misses += 1
        # Bytes without a name may have been encoded at random just now, as an augmentation.
        undrawn, count = int(has_name or not has_drawn()), math.prod(file.shape)
        if stored.choose_point(file, -1, [key], {0: count}, undrawn, -1) is None:
            return file
        pixels = self._memory.planes(file.shape)
        if not _core.render(file, [], levels_output(file.mode, False), pixels.address, count):
            return None
        stored.keep(file, key, pixels)
        return pixels

    def borrow(self, image: Image.Image) -> _core.Planes:
        image.load()
        real = image.im
        is_large = real.mode == "RGB" and image.width * image.height > _MOST_PIXELS_PACKED
        # Where Pillow lends no view, `planes_of` calls `tobytes`, which must then be Pillow's.
        if is_large and is_library_code(Image.Image.tobytes):
            return _core.Planes.borrow(planes_of(image._new(real)))
        return _pack(real)

    def planes(self, node: Node) -> _core.Planes:
        if node.pixels is None:
            path = self._shorten(node)
            return node.pixels or self._keep(path)
        return node.pixels

    def copy(self, node: Node) -> _core.Planes:
        return self._render_planes([node])

    def packed(self, node: Node) -> bytes:
        packed, address = _core.allocate_bytes(size := node.byte_count)
        self.write(node, levels_output(node.mode, True), address, size)
        return packed

    def write(self, node: Node, output: _core.Output, address: int, size: int) -> None:
        self._render(self._shorten(node), output, address, size)

    def _shorten(self, node: Node) -> list[Node]:
        """The path that is left to render once stored and shared pixels are in place."""
        path = node.path()
        is_first = not path[0].uses
        shared = None if is_first and path[0].file is None else self._find_branch(path)
        for own in path:
            own.uses += 1
        if shared is None and not (self.has_cache and path[0].file):
            return path
        # A later view that begins at random can only use the decode, which is in memory by now.
        may_be_stored = is_first or path[min(1, len(path) - 1)].precedes_draws
        if self.has_cache and path[0].file is not None and may_be_stored:
            self._use_cache(path, is_first)
        if shared is not None and shared.pixels is None and shared in (path := node.path()):
            self._keep(path[: path.index(shared) + 1])
        return node.path()

    def _find_branch(self, path: list[Node]) -> Node | None:
        """The last node that another result has needed too, or is likely to."""
        shared = next((node for node in reversed(path) if node.uses), None)
        if path[0].file is None or path[0].pixels is not None:
            return shared
        if shared is not None:
            # This sample decodes twice. The next will probably have the same views.
            self._branch_depth = path.index(shared)
            return shared
        self._judge_guess()
        depth = self._branch_depth
        self._guess = guess = path[depth] if depth is not None and depth < len(path) else None
        return guess

    def _judge_guess(self) -> None:
        guess, self._guess = self._guess, None
        if guess is not None and guess.uses < 2:
            self._branch_depth = None

    def _use_cache(self, path: list[Node], is_first: bool) -> None:
        file, stored = path[0].file, self._stored
        assert file is not None
        keys = file.prefix_keys(_steps_of(path))
        found, pixels = stored.recall(file, keys, self._memory)
        if pixels is not None:
            path[found].keep(pixels)
        if is_first:
            self.hits += pixels is not None
            self.misses += pixels is None
        sizes = {
            depth: node.byte_count
            for depth, node in enumerate(path[: len(keys)])
            if not depth or isinstance(node.primitive, _WORTH_STORING_AFTER)
        }
        undrawn = sum(node.precedes_draws for node in path)
        point = stored.choose_point(file, path[0].uses, keys, sizes, undrawn, found)
        if point is not None:
            stored.keep(file, keys[point], path[point].pixels or self._keep(path[point].path()))

    def _keep(self, path: list[Node]) -> _core.Planes:
        path[-1].keep(planes := self._render_planes(path))
        return planes

    def _render_planes(self, path: list[Node]) -> _core.Planes:
        node = path[-1]
        planes = self._memory.planes(node.shape)
        self._render(path, levels_output(node.mode, False), planes.address, node.byte_count)
        return planes

    def _render(self, path: list[Node], output: _core.Output, address: int, size: int) -> None:
        source, steps = path[0], _steps_of(path)
        pixels, file = source.pixels, source.file
        if pixels is None and file is not None:
            # Seek points help only a decode that leaves something out.
            seeks = self._stored.seek_points_for(file) if steps else ()
            if _core.render(file, steps, output, address, size, *seeks):
                self.own_decoder += file.own_decoder
                self.sought += file.sought
                return
            assert file.format == "JPEG", "a PNG is accepted only once it is known to be sound"
            # The scan is complete but damaged, and what that looks like is up to Pillow.
            source.keep(pixels := _pack(_decode_with_pillow(source, file.contents)))
        elif pixels is None:
            levels = np.array(source.levels, np.uint8)[:, None, None]
            pixels = _core.Planes.borrow(np.broadcast_to(levels, source.shape))
        _core.render(pixels, steps, output, address, size)


def _pack(real: Any) -> _core.Planes:
    """A copy of the pixels of one of Pillow's C images."""
    return _core.Planes.packed(pack(real), (real.bands, *real.size[::-1]))


def _decode_with_pillow(root: Node, contents: bytes) -> Any:
    """Opening the file again would repeat its warnings, and run whatever is patched by now."""
    real, decoder = _imaging.new(root.mode, root.size), _JPEG_DECODER(root.mode, root.mode, "")
    decoder.setimage(real, (0, 0, *root.size))
    pending = b""
    for start in range(0, len(contents), ImageFile.MAXBLOCK):
        pending += contents[start : start + ImageFile.MAXBLOCK]
        used, status = decoder.decode(pending)
        if used < 0:
            break
        pending = pending[used:]
    decoder.cleanup()
    if used >= 0 or status < 0:
        raise OSError(f"Pillow cannot decode a JPEG of size {root.size} that seemed complete")
    return real


def _steps_of(path: list[Node]) -> list[tuple[Any, ...]]:
    steps, before = [], Size(*path[0].size[::-1])
    for node in path[1:]:
        assert node.primitive is not None
        after = Size(*node.size[::-1])
        steps.append(core_arguments(node.primitive, before, after))
        before = after
    return steps
