"""A run's networks as they are before its first step, with their input and with what they have seen by then."""

import logging
from dataclasses import dataclass, replace

from torch import nn

from iebench.benchmark.description import Description
from iebench.benchmark.devices import seeded
from iebench.benchmark.encoders.encoder import Encoder
from iebench.benchmark.encoders.lineage import Lineage
from iebench.benchmark.encoders.preprocessing import Preprocessing
from iebench.benchmark.errors import InputError
from iebench.benchmark.latents import seed_for
from iebench.benchmark.shards.hashes import exact_hashes
from iebench.models.config import Config, build_method
from iebench.models.methods import Method
from iebench.models.networks.backbones import Backbone
from iebench.models.networks.backbones.user_defined import BackboneCode
from iebench.models.options import Options
from iebench.models.recipes import preprocessing_for
from iebench.models.training.setup.pretrained import Pretrained

logger = logging.getLogger(__name__)

_FEW_VALUES = 16


@dataclass(frozen=True)
class Networks:
    """A run's networks before its first step."""

    method: Method
    preprocessing: Preprocessing
    inherited: Lineage


def build_networks(
    name: str,
    kind: type[Method],
    config: Config,
    options: Options,
    description: Description,
    code: BackboneCode | None,
    pretrained: Pretrained | None,
) -> Networks:
    if code and {"backbone_channels", "backbone_blocks"} & config.model_dump(exclude_defaults=True).keys():
        raise InputError(f"backbone_channels and backbone_blocks do not apply to {code.name}. Leave them out.")

    def backbone() -> Backbone:
        # Filled before the method is built, which may copy it for a moving average.
        built = config.build_backbone(code)
        return pretrained.fill_backbone(built, config.backbone) if pretrained else built

    with seeded(seed_for("weights", config.seed)):
        method = build_method(kind, config.setup(len(description.classes), description.schema.table), options, backbone)
    expected = None
    inherited = Lineage(exact_hashes([]), backbone_code=code.digest.value if code else None)
    if pretrained:
        parts = "all" if pretrained.fill_rest(method, name) else "backbone"
        record = {**pretrained.origin, "parts": parts, "lineage": pretrained.lineage.describe()}
        seen = pretrained.lineage
        inherited = replace(
            inherited, hashes=seen.hashes, published=seen.published, partial=not seen.known, init=record
        )
        expected = pretrained.preprocessing
    elif code:
        inherited = replace(inherited, partial=not _follows_the_seed(method.backbone, code, config))
        net = method.backbone.get_submodule("net")
        expected = Encoder(net).known_preprocessing() if getattr(net, "preprocessing", None) else None
    preprocessing = preprocessing_for(description.has_latents, config)
    if expected:
        # As plain floats: a checkpoint can hold no others.
        mean, std = tuple(map(float, expected.mean)), tuple(map(float, expected.std))
        preprocessing = Preprocessing(config.image_size, mean, std, expected.channel_order)
    return Networks(method, preprocessing, inherited)


def announce(inherited: Lineage, preprocessing: Preprocessing, backbone: str) -> None:
    if init := inherited.init:
        taken = "Every network starts" if init["parts"] == "all" else "Only the backbone starts"
        given = f"{preprocessing.channel_order.upper()}, mean {preprocessing.mean}, std {preprocessing.std}"
        unknown = " What it was trained on is unknown, and so is this run's lineage." if inherited.partial else ""
        logger.info("%s from %s, and keeps its input: %s.%s", taken, init["source"], given, unknown)
    elif inherited.partial:
        logger.warning(
            "The weights of %s do not follow the seed, so they may be trained ones, and this run's lineage is unknown. "
            "If they are, name the function as `init=`, which also keeps their normalisation.",
            backbone,
        )


def _follows_the_seed(built: nn.Module, code: BackboneCode, config: Config) -> bool:
    """Whether the user's function draws its weights. It might load them instead, or load some and add a layer."""
    with seeded(seed_for("other weights", config.seed)):
        again = dict(config.build_backbone(code).named_parameters())
    fixed = [weights for key, weights in built.named_parameters() if key in again and weights.equal(again[key])]
    # Patterns of a few values, such as identities, are no sign of training. Nor are 3-D tables of positions.
    return not any(weights.ndim in (2, 4) and len(weights.unique()) > _FEW_VALUES for weights in fixed)
