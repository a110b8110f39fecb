"""The published recipes, ours for small data, and how they combine with a method's values and the user's."""

from collections.abc import Mapping
from typing import Any

from iebench.benchmark.actions import CHANGES, DEFAULT_ACTIONS, Action, Mode
from iebench.benchmark.description import Description
from iebench.benchmark.encoders.preprocessing import Preprocessing
from iebench.benchmark.errors import InputError, choose
from iebench.benchmark.published import IMAGE_SETS, SCENE_STATISTICS, STL10_SIDE
from iebench.benchmark.views.source import ViewSource
from iebench.models.config import Config, check_keys, parse
from iebench.models.methods import METHODS, Method
from iebench.models.networks.backbones.resnet import VARIANTS
from iebench.models.options import TRANSFORMER, Options

_SEQ_JEPA = dict(
    backbone="tv",
    image_size=128,
    epochs=1000,
    batch_size=512,
    precision="float32",
    optimiser="adamw",
    schedule="cosine",
    warmup_epochs=20,
)
RECIPES: dict[str, dict[str, Any]] = {
    "sie": {},
    "seqjepa2024": dict(_SEQ_JEPA, lr=1e-3, warmup_lr=1e-4, final_lr=1e-6, weight_decay=0.01),
    "seqjepa2025": dict(_SEQ_JEPA, lr=4e-4, warmup_lr=1e-5, final_lr=1e-5, weight_decay=1e-3, decay_vectors=False),
    "contextssl": dict(
        _SEQ_JEPA,
        optimiser="adam",
        lr=1e-4,
        warmup_epochs=10,
        weight_decay=1e-3,
        precision="float16",
        zero_residual=False,
    ),
}
_BASELINES_2025 = dict(
    optimiser="adam", lr=1e-3, weight_decay=0.0, schedule="constant", warmup_epochs=0, warmup_lr=0.0, final_lr=0.0
)
"""What seq-JEPA's 2025 paper gives every method without a transformer. It states no schedule for them."""

SMALL = "small"
"""Not a paper's. It is the method's usual recipe, with `_SMALL` over that and over the method's own values."""
_SMALL: dict[str, Any] = {
    **dict(epochs=200, batch_size=64, precision="float32"),
    **dict(optimiser="adamw", lr=3e-3, weight_decay=1e-3, decay_vectors=False),
    **dict(schedule="cosine", warmup_epochs=20, warmup_lr=1e-5, final_lr=1e-5),
}
# In a few thousand steps, a deep aggregator with dropout learns a constant, and the papers' target hardly moves.
_SMALL_OPTIONS: dict[type[Method], dict[str, Any]] = {
    METHODS["seq-jepa"]: {"layers": 1, "dropout": 0.0, "momentum": 0.99},
    METHODS["contextssl"]: {"pairs": 16, "width": 512, "layers": 2, "link_dropout": 0.5},
    **{METHODS[name]: {"momentum": 0.99} for name in ("byol", "conditional-byol", "conv-jepa")},
}
_FEWEST_PUBLISHED_OBJECTS = 5000

TINY = "tiny"
"""`small`, with networks that a CPU trains in a minute. `plan_run` gives it the epochs that fill the CPU budget."""
_TINY: dict[str, Any] = dict(backbone="tv", backbone_channels=16, backbone_blocks=1, image_size=32, head_scale=0.125)
# Widths are before `head_scale`.
_TINY_OPTIONS: dict[type[Method], dict[str, Any]] = {
    METHODS["seq-jepa"]: {"observations": 1, "action_embedding": 512, "predictor_hidden": 4096},
    **{METHODS[name]: {"predictor_hidden": 2048} for name in ("byol", "simsiam")},
    **{METHODS[name]: {"capsules": 16} for name in ("equicaps", "capsie")},
}


def preprocessing_for(has_latents: bool, config: Config) -> Preprocessing:
    statistics = SCENE_STATISTICS if has_latents else IMAGE_SETS[config.image_set].statistics
    return Preprocessing(config.image_size, *statistics)


def resolve(
    kind: type[Method], source: ViewSource, objects: int, stored_size: int, given: Mapping[str, Any]
) -> tuple[Config, Options]:
    """The user's values, over the method's, over the recipe's.

    `objects` is the number that the run trains on, and `stored_size` is the side of their images.
    """
    check_keys(kind, given)
    chosen = {**given, **parse(Config, given).model_dump(exclude_unset=True)}
    description = source.description
    table = description.schema.table
    mode = chosen.setdefault("mode", Action(chosen.get("action", "none"), table).mode or description.default_mode)
    chosen.setdefault("action", _default_action(kind, mode, description))
    usual = kind.recipe if mode == "poses" else "seqjepa2025"
    # Of the published recipes, only seq-JEPA's is known to collapse on small data.
    default = SMALL if kind is METHODS["seq-jepa"] and objects < _FEWEST_PUBLISHED_OBJECTS else usual
    is_small = recipe_named(chosen.setdefault("recipe", default)) in (SMALL, TINY)
    recipe = usual if is_small else chosen["recipe"]

    values = {**_recipe_values(recipe, kind, description, chosen), "split": default_split(source)}
    own = kind.defaults(recipe, {**chosen, "table": table})
    check_keys(kind, own)
    values.update(own)
    if is_small:
        values.update(_SMALL, **_SMALL_OPTIONS.get(kind, {}), batch_size=max(2, min(_SMALL["batch_size"], objects)))
    if chosen["recipe"] == TINY:
        values.update(_TINY, **_TINY_OPTIONS.get(kind, {}))
    if is_small or not values["zero_residual"]:
        values["zero_residual"] = chosen.get("backbone", values["backbone"]) not in VARIANTS  # only they have it
    if issubclass(kind, METHODS["contextssl"]):  # or it would be scored on longer contexts than it has seen
        pairs = parse(kind.Options, values).model_dump()["pairs"]
        values["pairs"] = min(pairs, chosen.get("batch_size", values["batch_size"]))
    # Enlarging images only costs time, and a short run should not end before its warm-up does.
    values["image_size"] = min(values["image_size"], stored_size)
    values["warmup_epochs"] = min(values["warmup_epochs"], chosen.get("epochs", values["epochs"]) // 10)
    for rate in ("warmup_lr", "final_lr"):
        values[rate] = min(values[rate], chosen.get("lr", values["lr"]))

    config = parse(Config, {**values, **chosen})
    if config.head_scale != 1:
        values.update(parse(kind.Options, {**values, **chosen}).scaled_widths(config.head_scale))
    return config, parse(kind.Options, {**values, **chosen})


def recipe_named(name: str) -> str:
    return choose("recipe", name, [*RECIPES, SMALL, TINY])


def default_split(source: ViewSource) -> str:
    """`unlabeled` for STL-10, as published, and wherever it is the larger split. Otherwise `train`."""
    sizes = source.split_sizes
    if "unlabeled" in sizes and source.description.origin.source == "stl10":
        return "unlabeled"
    return "unlabeled" if sizes.get("unlabeled", 0) > sizes.get("train", 0) else "train"


def _default_action(kind: type[Method], mode: Mode, description: Description) -> str:
    """Nothing says which of a table's factors is the action. A method that needs one is refused later, by name."""
    if mode == "poses" and not description.schema.has_rotation and not kind.uses_action:
        return "none"
    if mode == "poses" and CHANGES["object"] in description.changes:
        return "object"
    return kind.default_action if mode == "poses" else DEFAULT_ACTIONS[mode]


def _recipe_values(
    recipe: str, kind: type[Method], description: Description, chosen: Mapping[str, Any]
) -> dict[str, Any]:
    """A published recipe, as its paper applies it to this method and this kind of data."""
    mode, image_set = chosen["mode"], chosen.get("image_set", description.image_set)
    if description.has_latents and image_set != "stl10":
        raise InputError("`image_set` applies to plain images, and this dataset holds rendered scenes. Leave it out.")
    if chosen.get("scaling") == "sequence" and mode != "augmentations":
        raise InputError(f"`scaling` applies to augmentations, but this run is on {mode}. Leave it out.")
    values = {**Config().model_dump(), **RECIPES[recipe], "image_set": image_set}
    if not description.has_latents:
        values["image_size"] = STL10_SIDE
    if recipe != "sie" and (mode == "saccades" or image_set == "cifar100"):
        values["backbone"] = "tv-small"
    if recipe == "seqjepa2025" and mode != "poses":
        values["epochs"] = 2000
    has_transformer = issubclass(kind, (METHODS["seq-jepa"], METHODS["contextssl"]))
    if recipe == "seqjepa2025" and not has_transformer and chosen.get("projector") != TRANSFORMER:
        values |= _BASELINES_2025
    return values
