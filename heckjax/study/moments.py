"""The mean and standard deviation of more numbers than are worth holding at once."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_BLOCK = 2**15  # few enough to stay in the processor's cache


class Moments(NamedTuple):
    """A mean, and the sample standard deviation about it."""

    mean: float
    sd: float


class RunningMoments:
    """Numbers are reduced in blocks of one size, so rounding does not depend on how they came."""

    def __init__(self) -> None:
        self._blocks: list[tuple[int, float, float]] = []
        self._rest = np.empty(0)

    def add(self, values: NDArray[np.float64]) -> None:
        """Take the next numbers."""
        values = np.concatenate([self._rest, values]) if len(self._rest) else values
        whole = len(values) - len(values) % _BLOCK
        self._blocks += map(_reduced, values[:whole].reshape(-1, _BLOCK))
        self._rest = values[whole:].copy()

    def result(self) -> Moments:
        """Of two numbers or more. Squares add up within and between blocks, so none cancel."""
        last = [_reduced(self._rest)] if len(self._rest) else []
        counts, means, squares = np.transpose(self._blocks + last)
        mean = (counts / counts.sum() * means).sum()
        variance = (squares + counts * (means - mean) ** 2).sum() / (counts.sum() - 1)
        return Moments(mean, np.sqrt(variance))


def moments(values: NDArray[np.float64]) -> Moments:
    """Of numbers at hand. The new memory for `np.std`'s deviations costs more than its sums."""
    running = RunningMoments()
    running.add(values)
    return running.result()


def _reduced(block: NDArray[np.float64]) -> tuple[int, float, float]:
    """The count, the mean, and the sum of squares about it."""
    mean = block.mean()
    deviations = block - mean
    return len(block), mean, np.square(deviations, out=deviations).sum()
