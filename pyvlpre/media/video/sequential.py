"""The decode from the start, which defines the frame numbers."""

from __future__ import annotations

import bisect
import contextlib
import itertools
from collections.abc import Iterator

from pyvlpre.errors import DamageError
from pyvlpre.media.video.container import (
    SILENT_ABOUT_DAMAGE,
    Container,
    Packet,
    showing_time,
)
from pyvlpre.media.video.opening import HardwareError
from pyvlpre.media.video.pyav import av


def sequential_frames(
    container: Container, threads: int, strict: bool = True
) -> Iterator[av.VideoFrame]:
    """Every frame. Packets before the first that decodes are no damage: a recording may start in
    the middle of a group."""
    decoder = container.decoder(threads, strict)
    count, first_pts, seconds = 0, None, 0.0

    def damage(cause: object) -> Exception:
        return DamageError(container.source.name, f"near frame {count} ({seconds:.2f} s): {cause}")

    for packet in itertools.chain(container.packets(), [None]):
        if packet is not None:
            packet.pts = showing_time(packet)
            if container.is_incomplete(packet) if count else container.has_hole(packet):
                raise damage("its data is incomplete")
        if container.lost_before(packet):
            raise damage("the file ends early" if packet is None else "a part of the file is lost")
        try:
            frames = decoder.decode(packet)
        except av.FFmpegError as error:
            if decoder.is_hwaccel and (count or packet is None or packet.is_keyframe):
                raise HardwareError(container.source.name, error) from error
            container.check_size()
            # A strict decoder may have dropped a frame. On threads, its errors come packets later.
            at_keyframe = packet is None or packet.is_keyframe or decoder.thread_count > 1
            if count or (container.is_strict and at_keyframe):
                raise damage(error.strerror) from error
            continue
        for frame in frames:
            if frame.pts is not None:
                first_pts = frame.pts if first_pts is None else first_pts
                seconds = float((frame.pts - first_pts) * container.tick)
            if frame.is_corrupt:
                raise damage("the decoder had to conceal errors")
            yield frame
            count += 1


class Salvage:
    """Every frame that the decoder gives, past any damage."""

    def __init__(self, container: Container) -> None:
        self._container = container
        self._damaged: set[int] = set()  # packet numbers
        self._ending_in_zeros: set[int] = set()
        self._last = -1  # packet number
        self._spans: list[tuple[int, int]] = []  # by frame: its keyframe's packet, and its own

    def frames(self, strict: bool = False) -> Iterator[av.VideoFrame]:
        container, damaged = self._container, self._damaged
        decoder = container.decoder(1, strict)  # so that an error belongs to the packet just sent
        stamps: list[int | None] = []
        keyframe = 0
        for number, packet in enumerate(self._packets()):
            if packet is not None:
                stamps.append(showing_time(packet))
                self._last = number
                packet.pts = number  # the frame will tell which packet it came from
                if container.is_incomplete(packet):
                    damaged.add(number)
                if bytes(memoryview(packet)[-4:]) == bytes(4):
                    self._ending_in_zeros.add(number)
            if container.lost_before(packet):  # the loss may have begun within the packet before
                lost = [number] if packet is None else [number - 1, number - packet.is_keyframe]
                damaged.update(lost)
            try:
                frames = decoder.decode(packet)
            except av.FFmpegError:
                container.check_size()
                damaged.add(number)
                continue
            for frame in frames:
                latest = len(stamps) - 1
                origin = frame.pts if frame.pts is not None and 0 <= frame.pts < latest else latest
                if frame.is_corrupt:
                    damaged.add(origin)
                if frame.key_frame and frame.pict_type <= av.video.frame.PictureType.I:
                    keyframe = origin
                self._spans.append((min(keyframe, origin), origin))
                frame.pts = stamps[origin]
                yield frame

    def whole_frames(self) -> list[int]:
        """Once all are decoded: those with no damage from their keyframe up to their own packet."""
        if self._container.stream.codec_context.name in SILENT_ABOUT_DAMAGE:
            with contextlib.closing(Container(self._container.source, quick=False)) as again:
                strictly = Salvage(again)
                for _ in strictly.frames(strict=True):
                    pass
            self._damaged |= strictly._damaged
        # Zeros that wipe out a packet's start begin in the one before, which may decode well.
        before = {number - 1 for number in self._damaged} & self._ending_in_zeros
        damaged = sorted(self._damaged | before)
        return [
            frame
            for frame, (first, last) in enumerate(self._spans)
            if bisect.bisect_left(damaged, first) == bisect.bisect_right(damaged, last)
        ]

    def is_only_cut(self) -> bool:
        """After `whole_frames`: whether all is sound before the last packet."""
        return all(number >= self._last for number in self._damaged)

    def _packets(self) -> Iterator[Packet | None]:
        with contextlib.suppress(DamageError):
            yield from self._container.packets()
        yield None
