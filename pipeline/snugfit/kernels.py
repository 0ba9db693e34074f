"""Small pure functions on blocks of rows, shared by every stage."""

from collections.abc import Iterable, Iterator

import numpy as np

TILE_VALUES = 2**18  # 1 MB of float32: a tile and its temporaries stay in cache


def tile_rows(width: int) -> int:
    """Very wide rows get larger tiles, since a product with a few rows is slow."""
    width = max(1, width)
    return max(1, TILE_VALUES // width, min(64, 4 * TILE_VALUES // width))


def tile_bytes(width: int) -> int:
    return 4 * tile_rows(width) * width


def tiles(rows: int, width: int) -> Iterator[slice]:
    """Slices of a block whose temporaries, `width` values a row, stay small."""
    step = tile_rows(width)
    return (slice(start, min(rows, start + step)) for start in range(0, rows, step))


def squared_norms(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Rows scaled to length 1. Zero rows stay zero."""
    lengths = np.sqrt(squared_norms(rows))
    return rows / np.where(lengths > 0, lengths, 1)[:, None]


class DistancesTo:
    """Squared distances to fixed targets, as one matrix product.

    Both sides are first moved next to the targets, since the product cancels where rows are far
    from the origin. `stretch` multiplies the distances to each target.
    """

    def __init__(self, targets: np.ndarray, stretch: np.ndarray | float = 1.0) -> None:
        few = targets[:: len(targets) // 5 + 1]
        self.origin = np.sort(few, axis=0)[len(few) // 2]  # a median, which no outlier moves
        moved = targets - self.origin
        self.matrix = np.empty((len(targets), targets.shape[1] + 2), targets.dtype)
        self.matrix[:, :-2] = -2 * moved
        self.matrix[:, -2] = squared_norms(moved)
        self.matrix[:, -1] = 1
        self.matrix *= np.asarray(stretch, targets.dtype).reshape(-1, 1)

    def __len__(self) -> int:
        return len(self.matrix)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Rounding can leave a distance slightly below zero."""
        padded = np.empty((len(rows), self.matrix.shape[1]), self.matrix.dtype)
        moved = np.subtract(rows, self.origin, out=padded[:, :-2])
        padded[:, -2] = 1
        padded[:, -1] = squared_norms(moved)
        return padded @ self.matrix.T

    def nearest(self, rows: np.ndarray) -> np.ndarray:
        nearest = np.empty(len(rows), np.int64)
        for tile in tiles(len(rows), len(self) + rows.shape[1]):
            nearest[tile] = self(rows[tile]).argmin(axis=1)
        return nearest


def gaussian(squared_distances: np.ndarray, width: float) -> np.ndarray:
    """exp(-d²/width), in place. The floor keeps slow subnormal numbers out of later products."""
    squared_distances *= -1 / float(width)
    np.clip(squared_distances, -40, 0, out=squared_distances)
    return np.exp(squared_distances, out=squared_distances)


def gram(parts: Iterable[np.ndarray], row_scales: np.ndarray | None = None) -> np.ndarray:
    """AᵀA in float64, for A = the parts side by side with each row scaled."""
    parts = list(parts)
    width = sum(part.shape[1] for part in parts)
    total = np.zeros((width, width))
    for tile in tiles(len(parts[0]), min(width, 512)):
        joined = np.concatenate([part[tile] for part in parts], axis=1, dtype=np.float64)
        if row_scales is not None:
            joined *= row_scales[tile, None]
        total += joined.T @ joined
    return total


def leading_eigenpairs(
    matrix: np.ndarray, count: int | None = None, floor: float | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Descending eigenpairs of a symmetric matrix, which is overwritten.

    Those below `floor` times the largest are dropped. Each vector's largest entry is positive.
    """
    from scipy.linalg import eigh

    size = len(matrix)
    few = count is not None and count < size // 3
    subset = {"subset_by_index": (size - count, size - 1)} if count and few else {"driver": "evd"}
    values, vectors = eigh(matrix.T, overwrite_a=True, check_finite=False, **subset)
    values, vectors = values[::-1][:count], vectors[:, ::-1][:, :count]
    if floor is not None:
        kept = max(1, np.count_nonzero(values > floor * values[0]))
        values, vectors = values[:kept], vectors[:, :kept]
    return values, vectors * np.where(vectors.max(axis=0) < -vectors.min(axis=0), -1, 1)


def eigenpairs_bytes(size: int) -> int:
    """The matrix, LAPACK's work space and the result, in float64."""
    return 4 * 8 * size**2


def whitening(gram_matrix: np.ndarray, floor: float, count: int | None = None) -> np.ndarray:
    """T with TᵀGT = I over the directions of G that stand above rounding. G is overwritten."""
    values, vectors = leading_eigenpairs(gram_matrix, count, floor)
    return vectors / np.sqrt(np.maximum(values, np.finfo(np.float32).tiny))


def row_hashes(rows: np.ndarray) -> np.ndarray:
    """64 bits for each row, equal where the rows are."""
    multipliers = mixed_bits(np.arange(rows.shape[1]), 0) | np.uint64(1)
    hashes = np.empty(len(rows), np.uint64)
    for tile in tiles(len(rows), 4 * rows.shape[1]):
        bits = np.add(rows[tile], 0, dtype=np.float64).view(np.uint64)  # -0.0 becomes 0.0
        bits ^= bits >> np.uint64(33)  # round numbers have no low bits
        hashes[tile] = np.einsum("ij,j->i", bits, multipliers)
    return hashes


def distinct_rows(rows: np.ndarray) -> np.ndarray:
    """The first of each set of equal rows, in their order."""
    return rows[np.sort(np.unique(row_hashes(rows), return_index=True)[1])]


def mixed_bits(numbers: np.ndarray, seed: int) -> np.ndarray:
    """The SplitMix64 sequence of `seed`, at the given positions."""
    golden = 0x9E3779B97F4A7C15
    offset = np.uint64((seed * 0xD1342543DE82EF95 + golden) % 2**64)
    bits = numbers.astype(np.uint64) * np.uint64(golden) + offset
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def lottery(rows: np.ndarray, seed: int) -> np.ndarray:
    """A number in [0, 1) for each row number: the same whichever block holds the row."""
    return (mixed_bits(rows, seed) >> np.uint64(11)) / 2.0**53
