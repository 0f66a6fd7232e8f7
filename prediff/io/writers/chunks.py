"""Turns pieces into compressed chunks on a second thread, while the next pieces are made."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from prediff.io.writers.images import ImageVariable, Piece

WAITING_BYTES = 2**26  # The maker of pieces waits once it is this far ahead.
BATCH_BYTES = 2**22  # Waking the thread for each small piece would cost more than the piece.


def consume(pieces: Iterable[Piece], use: Callable[[Piece], object]) -> None:
    """Call `use` on each piece, in order, on another thread."""
    waiting: deque[tuple[Future[None], int]] = deque()

    def use_all(batch: list[Piece]) -> None:
        for piece in batch:
            use(piece)

    with ThreadPoolExecutor(1) as worker:
        batch, size = [], 0
        for piece in pieces:
            batch.append(piece)
            size += piece.images.nbytes
            if size >= BATCH_BYTES:
                waiting.append((worker.submit(use_all, batch), size))
                batch, size = [], 0
                while sum(each for _, each in waiting) > WAITING_BYTES:
                    waiting.popleft()[0].result()
        for future, _ in waiting:
            future.result()
    use_all(batch)


def write_chunks(
    pieces: Iterable[Piece],
    shape: tuple[int, int],
    compress: Callable[[ImageVariable, np.ndarray], bytes],
    write: Callable[[str, tuple[int, ...], bytes], object],
) -> None:
    """Call `write(variable, corner, chunk)` for each image, padded to `shape` and compressed."""
    shared: dict[Any, tuple[np.ndarray, bytes]] = {}

    def chunk(piece: Piece, image: np.ndarray) -> bytes:
        packed = piece.variable.pack(image)
        if packed.shape != shape:
            packed = np.pad(packed, [(0, shape[0] - len(image)), (0, shape[1] - image.shape[1])])
        return compress(piece.variable, packed)

    def store(piece: Piece) -> None:
        name, corner = piece.variable.name, [span.start for span in piece.region]
        for index in np.ndindex(piece.images.shape[:-2]):
            image = piece.images[index]
            if image.flags.writeable:
                content = chunk(piece, image)
            else:
                # An image of one value is known by that value, and any other by its address, which
                # stays its own while the image is held here.
                uniform = not any(image.strides)
                key = name, image.shape, image[0, 0].tobytes() if uniform else None
                held = shared.get(key)
                if not held or not (uniform or _same_memory(held[0], image)):
                    shared[key] = held = image, chunk(piece, image)
                content = held[1]
            write(name, (*piece.index, *index, *corner), content)

    consume(pieces, store)


def _same_memory(one: np.ndarray, other: np.ndarray) -> bool:
    return one.__array_interface__ == other.__array_interface__
