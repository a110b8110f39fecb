"""Spectral-residual saliency (Hou and Zhang, 2007), on brightness and two colour opponents."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

SIDE = 64
_OPPONENTS = np.array([[1 / 3, 1 / 3, 1 / 3], [1 / 2, -1 / 2, 0], [-1 / 4, -1 / 4, 1 / 2]])
_BLUR = 3.0
# Shares of the mean. Drawn shapes have exact zeros in their spectrum, whose logarithms would swamp the residual.
_AMPLITUDE_FLOOR = 0.1
_DENSITY_FLOOR = 0.01


def spectral_log_density(image: NDArray[np.uint8]) -> NDArray[np.float64]:
    """An unnormalised log-density of `SIDE` x `SIDE` that covers the whole image. A plain image gets a flat one."""
    small = np.asarray(Image.fromarray(image).resize((SIDE, SIDE), Image.Resampling.BILINEAR), dtype=np.float64)
    energy = np.zeros((SIDE, SIDE))
    for channel in np.moveaxis(small @ _OPPONENTS.T, 2, 0):
        # Weighting by contrast keeps the noise of a nearly grey picture's colour channels out.
        if (contrast := channel.std()) > 1e-6:
            energy += contrast * _residual_energy(channel - channel.mean())
    if not energy.any():
        return energy
    blurred = ndimage.gaussian_filter(energy, _BLUR, mode="constant")
    return np.log(blurred / blurred.mean() + _DENSITY_FLOOR)


def _residual_energy(channel: NDArray[np.float64]) -> NDArray[np.float64]:
    # Mirrored, the picture repeats without a seam, so its border does not look like an edge.
    spectrum = np.fft.fft2(np.pad(channel, ((0, SIDE), (0, SIDE)), mode="symmetric"))
    amplitude = np.abs(spectrum)
    expected = ndimage.uniform_filter(np.log(amplitude + _AMPLITUDE_FLOOR * amplitude.mean()), 5, mode="wrap")
    energy = np.abs(np.fft.ifft2(spectrum * np.exp(-expected))[:SIDE, :SIDE]) ** 2
    return energy / energy.mean()
