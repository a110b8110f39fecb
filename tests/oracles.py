"""Encoders whose right scores are known. They read the label and latents that `synthetic.picture` spells out."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from synthetic import HIGH, LOW
from torch import nn
from torch.nn import functional


def decode(images):
    """(latents, label) from true-RGB images in 0..1."""
    stripes = images[:, 0, 0, (torch.arange(10) * images.shape[3] + 9) // 10]
    latents = torch.from_numpy(LOW) + stripes.double() * torch.from_numpy(HIGH - LOW)
    return latents.float(), (images[:, 1, 0, 0] * 255 / 20).round().long()


class Oracle(nn.Module):
    """The true latents and label, less those named in `blind_to`."""

    def __init__(self, blind_to=()):
        super().__init__()
        self.kept = [column for column in range(10) if column not in blind_to]

    def forward(self, images):
        latents, labels = decode(images)
        return torch.cat([latents[:, self.kept], functional.one_hot(labels, 12)], dim=1)


class EquivariantOracle(Oracle):
    """Also embeds a view as its rotation matrix, and turns that by a relative quaternion."""

    def embed(self, images):
        return torch.from_numpy(Rotation.from_euler("xyz", decode(images)[0][:, :3]).as_matrix()).flatten(1)

    def transform(self, embeddings, actions):
        turn = Rotation.from_quat(np.array(actions)).as_matrix()
        return (embeddings.view(-1, 3, 3).double() @ torch.from_numpy(turn)).flatten(1)


class Constant(nn.Module):
    def forward(self, images):
        return torch.full((len(images), 4), 0.5)
