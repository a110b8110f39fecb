"""A checkpoint and a split to a file of features."""

from functools import partial
from inspect import signature
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from iebench.benchmark.errors import InputError, require_extra
from iebench.benchmark.io.files import write_atomically
from iebench.benchmark.progress import Stages, stages_for
from iebench.tools.arguments import MOST_OBSERVATIONS, Count, LocalPath, Seed, check_outputs, public, whole_call
from iebench.tools.leaderboard.data import provide


@public
def extract_features(
    checkpoint: str | Path,
    *,
    data: str | Path,
    out: LocalPath,
    split: str = "val",
    observations: Annotated[Count, Field(le=MOST_OBSERVATIONS)] | None = None,
    umap: LocalPath | None = None,
    image_size: Annotated[Count, Field(le=4096)] | None = None,
    patch_size: Count | None = None,
    normalise: str | None = None,
    channel_order: Literal["rgb", "bgr"] | None = None,
    frame: Literal["object", "base"] | None = None,
    key: str | None = None,
    stem: Literal["padded-1", "padded-2", "pooled"] | None = None,
    arch: str | None = None,
    layer: int | None = None,
    pool: Literal["cls", "mean", "none"] | None = None,
    method: str | type | None = None,
    seed: Seed = 0,
    cache: LocalPath | None = None,
    device: str | None = None,
    batch_size: Count | None = None,
    progress: bool | Stages = False,
) -> dict[str, Any]:
    """Write a frozen encoder's features of every image in a split, with their keys, labels and latents.

    Args:
        data: The dataset's folder or URL, or iebench:NAME.
        out: The .npz file. It has a row for each image in features, key, label, object, view and latents.
            An encoder of saccades has a row for each patch, and one that aggregates adds an aggregate of each object.
        split: The split to encode.
        observations: The number of views or patches in an aggregate. By default, as in training.
        umap: A .png or .pdf file for a UMAP of the features, coloured by class and by rotation or fixation.
        normalise: The encoder's means and standard deviations, as for `evaluate_checkpoint()`.
        arch: The network whose weights the file holds, as timm:NAME.
        pool: cls for the class token, or mean for the mean over patches. With none, the file also gets maps, of the
            shape (N, D, H, W): the last of each whole image's feature maps.
        method: Your own method that the checkpoint was trained with, as FILE.py:Class. That file is run.
        seed: Initialises random networks, and draws the sequences and the UMAP.
        cache: A folder that keeps the features, so that an interrupted run resumes. An evaluation's will do.

    Returns:
        The file as `out`, the `split`, its numbers of `images`, `objects`, `patches` and `aggregates`, the
        features' `width`, and what is known of the `encoder`. With `umap=`, that file as `umap`. With
        `pool='none'`, the shape of the `maps`.

    Example:
        >>> written = extract_features("random:resnet18", data="data/demo", split="val", out="features.npz")
        >>> np.load("features.npz")["features"].shape == (written["images"], 512)
        True
    """
    given = dict(locals())
    from iebench.benchmark.devices import find_devices
    from iebench.benchmark.encoders.preprocessing import UnknownInput, UnknownInputError
    from iebench.benchmark.protocols.export import open_split, write_features
    from iebench.models import load_encoder

    if out.suffix != ".npz" or out.is_dir():
        raise InputError(f"{out} is not a name for a .npz file. Give one such as `out='features.npz'`.")
    if umap:
        if umap.suffix.lower() not in (".png", ".pdf") or umap.is_dir():
            raise InputError(f"{umap} is not a name for a picture. Give one such as `umap='umap.png'`.")
        require_extra("umap", "umap", "A UMAP")
        check_outputs(umap.parent, None)
    check_outputs(out.parent, cache)
    provide(data, progress)
    images, place = open_split(data, split), find_devices(device)[0]
    choices = {name: given[name] for name in list(signature(load_encoder).parameters)[1:]}
    if with_maps := pool == "none":
        choices["pool"] = None
    encoder = load_encoder(checkpoint, **choices)
    if isinstance(unknown := encoder.preprocessing, UnknownInput):
        raise UnknownInputError(unknown, partial(whole_call, extract_features, given))
    if observations:
        if not encoder.offers("aggregate"):
            raise InputError("`observations=` is for encoders that aggregate, and this one does not. Leave it out.")
        encoder.observations = observations
    written = write_features(encoder, images, out, cache, place, batch_size, seed, stages_for(progress), with_maps)
    if umap:
        import numpy as np

        from iebench.tools.reports.plots.embedding import umap_picture

        with np.load(out) as arrays:
            write_atomically(umap, umap_picture(arrays, images.schema, seed, umap.suffix.lower()[1:]))
        written["umap"] = str(umap)
    return written
