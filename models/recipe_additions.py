"""What seq-JEPA's 2025 paper sets beyond its recipe: the baselines' optimiser, and CIFAR-100 and Tiny ImageNet."""

from collections.abc import Mapping
from typing import Any

from iebench.benchmark.errors import InputError
from iebench.benchmark.published import image_set_of
from iebench.benchmark.shards import Manifest
from iebench.models.methods import Method
from iebench.models.methods.seq_jepa import SeqJEPA

# The paper states no schedule for these.
_BASELINES = {
    **{"optimiser": "adam", "lr": 1e-3, "weight_decay": 0.0},
    **{"schedule": "constant", "warmup_epochs": 0, "warmup_lr": 0.0, "final_lr": 0.0},
}


def additions(kind: type[Method], manifest: Manifest, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Values over the recipe's. `chosen` holds the `recipe`, the `mode` and whatever the user has set."""
    wanted = chosen.get("paper_additions", True)
    image_set = chosen.get("image_set", image_set_of(manifest.origin.source) if wanted else "stl10")
    if manifest.has_latents and image_set != "stl10":
        raise InputError("`image_set` applies to plain images, and this dataset holds rendered scenes. Leave it out.")
    if chosen.get("scaling") == "sequence" and chosen["mode"] != "augmentations":
        raise InputError(f"`scaling` applies to augmentations, but this run is on {chosen['mode']}. Leave it out.")
    values: dict[str, Any] = {"paper_additions": wanted, "image_set": image_set}
    if image_set == "cifar100" and chosen["recipe"] != "sie":
        values["backbone"] = "tv-small"
    if wanted and chosen["recipe"] == "seqjepa2025":
        values["epochs"] = 1000 if chosen["mode"] == "poses" else 2000
        if not issubclass(kind, SeqJEPA):
            values |= _BASELINES
    return values
