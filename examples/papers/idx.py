"""Reads image sets in MNIST's IDX format, such as Fashion-MNIST."""

import gzip
import math
from pathlib import Path

import numpy as np

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
"""Where Debian's dataset-fashion-mnist package puts its files."""

_UNSIGNED_BYTES = b"\0\0\x08"


def read_idx(path: Path) -> np.ndarray:
    """One IDX file of unsigned bytes, gzipped if its name ends in .gz."""
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    if len(content) < 4 or not content.startswith(_UNSIGNED_BYTES):
        raise ValueError(f"{path} isn't an IDX file of unsigned bytes")
    start = 4 + 4 * content[3]
    shape = [int.from_bytes(content[offset : offset + 4]) for offset in range(4, start, 4)]
    if len(content) != start + math.prod(shape):
        raise ValueError(f"{path} isn't as long as its header says: fetch it again")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def load_images(directory: Path = FASHION_MNIST, part: str = "train") -> tuple[np.ndarray, np.ndarray]:
    """The images, as (count, height, width) bytes, and the labels of one part: "train", or "t10k" for the test set."""
    return read_idx(_find_file(directory, f"{part}-images")), read_idx(_find_file(directory, f"{part}-labels"))


def pool_pixels(images: np.ndarray, block: int) -> np.ndarray:
    """One row an image: the mean of each `block` × `block` square of pixels, from 0 to 1."""
    count, height, width = images.shape
    squares = images.reshape(count, height // block, block, width // block, block)
    return squares.mean(axis=(2, 4), dtype=np.float32).reshape(count, -1) / 255


def _find_file(directory: Path, stem: str) -> Path:
    for path in sorted(Path(directory).glob(f"{stem}?idx?-ubyte*")):
        if path.is_file():
            return path
    raise FileNotFoundError(
        f"{directory} has no {stem} IDX file: install Debian's dataset-fashion-mnist, or name a directory of such files"
    )
