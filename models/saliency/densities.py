"""Log-densities over the pixels of an image."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def normalise(logp: NDArray[Any]) -> NDArray[Any]:
    """Shift so that the probabilities sum to 1."""
    shifted = logp - logp.max()
    shifted -= np.log(np.exp(shifted).sum(dtype=np.float64))
    return shifted


def resize(logp: NDArray[Any], shape: tuple[int, int]) -> NDArray[np.float32]:
    """Interpolate the logarithms bilinearly, with half-pixel centres and no antialiasing, and normalise."""
    values = logp.astype(np.float32)
    for axis, target in enumerate(shape):
        last = values.shape[axis] - 1
        positions = np.clip((np.arange(target) + 0.5) * ((last + 1) / target) - 0.5, 0, last)
        before = positions.astype(int)
        weights = np.expand_dims(positions - before, 1 - axis).astype(np.float32)
        steps = np.diff(values, axis=axis, append=values.take([last], axis)).take(before, axis)
        values = values.take(before, axis)
        values += np.multiply(steps, weights, out=steps)
    return normalise(values)
