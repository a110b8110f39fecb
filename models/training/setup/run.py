"""A method, a dataset and their settings, checked against each other before anything is trained."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from iebench.benchmark.actions import Change, change_named
from iebench.benchmark.encoders.lineage import Lineage
from iebench.benchmark.encoders.preprocessing import Preprocessing
from iebench.benchmark.errors import InputError, choose
from iebench.benchmark.named_benchmarks import CPU_BUDGET
from iebench.benchmark.poses import Integers
from iebench.benchmark.protocols.data.subsets import without_tuning_objects
from iebench.benchmark.shards.identity import object_hashes
from iebench.benchmark.views.derived import choose_members
from iebench.benchmark.views.fresh import FreshViews
from iebench.benchmark.views.source import ViewSource
from iebench.benchmark.views.stored import StoredViews
from iebench.models.code_digest import CodeDigest, code_digest
from iebench.models.config import Config, with_own_names
from iebench.models.methods import Method, find_method
from iebench.models.networks.backbones.user_defined import BackboneCode, find_backbone
from iebench.models.options import Options
from iebench.models.recipes import TINY, resolve
from iebench.models.training.monitoring.validation import Monitoring, check_tuning_objects
from iebench.models.training.setup.networks import build_networks
from iebench.models.training.setup.pretrained import Init, Pretrained
from iebench.models.user_code import split_code_name

_SMALLEST_PATCH = 4


@dataclass(frozen=True)
class KeptDefaults:
    """The default settings with which a run of one method began, on the dataset with this fingerprint."""

    method: str
    fingerprint: str | None
    settings: Mapping[str, Any]


@dataclass(frozen=True)
class Request:
    """The user's arguments for a run. Another process gets the same run from them."""

    method: str | type[Method] | None = None
    data: str | Path | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    classes: str | Sequence[str] | None = None
    init: Init | None = None
    monitoring: Monitoring = Monitoring()
    kept: KeptDefaults | None = None
    """Those of the run that is being resumed."""
    ranks: int | None = None
    """The number of processes of a run that is being repeated."""
    fresh_views: Callable[[StoredViews, int, Sequence[str]], FreshViews] | None = None
    """Opens fresh views of a dataset, at a size and with members. It is called if the settings have `fresh`."""


@dataclass(frozen=True)
class Run:
    """A planned run: its networks before the first step, its settings and its data."""

    request: Request
    name: str
    method: Method
    config: Config
    preprocessing: Preprocessing
    source: StoredViews
    """The dataset, which gives the objects and their lineage."""
    views: ViewSource
    """What it trains on: the dataset itself, or fresh views of its objects."""
    objects: Integers
    """The numbers of the objects that it trains on."""
    classes: tuple[str, ...]
    """Their classes, if the user has chosen some."""
    code: CodeDigest | None
    """Of the method, if that is the user's own."""
    backbone_code: BackboneCode | None
    inherited: Lineage
    """What is known of the networks before the first step."""

    @property
    def title(self) -> str:
        return self.method.title or type(self.method).__name__

    @property
    def settings(self) -> dict[str, Any]:
        own = self.method.options.model_dump(mode="json")
        # Without these, a run has the settings of one from before they existed, and is averaged with it.
        unrecorded = self.config.unused | {name for name in ("tuning", "fresh") if not getattr(self.config, name)}
        return {**self.config.model_dump(mode="json", exclude=unrecorded), **own}

    @property
    def seen(self) -> Lineage:
        """`inherited`, with the objects that it trains on."""
        own = object_hashes(self.source.reader, self.objects)
        return replace(self.inherited, hashes=np.concatenate([self.inherited.hashes_in(), own]))

    @property
    def named_code(self) -> dict[str, str]:
        """The user's code, as the arguments of `load_encoder` that restore the whole of this run's checkpoint."""
        method, backbone = self.request.method, self.backbone_code
        named = {"method": method} if isinstance(method, str) and split_code_name(method) else {}
        return named | ({"arch": f"{backbone.file}:{backbone.attribute}"} if backbone else {})

    @property
    def views_read(self) -> int:
        """How many stored views a sample is made from. Augmentations and saccades are drawn from one."""
        return self.method.views if self.config.mode == "poses" else 1

    @property
    def required_changes(self) -> list[Change]:
        return [change_named(name, self.method.setup.action.table) for name in self.method.required_changes()]

    @property
    def steps_per_epoch(self) -> int:
        return len(self.objects) // self.config.batch_size

    @property
    def images_per_step(self) -> int:
        return self.config.batch_size * self.method.views

    @property
    def total_steps(self) -> int:
        return self.config.epochs * self.steps_per_epoch


def plan_run(request: Request) -> Run:
    """Runs whatever code the request names as its method, its `init` or its backbone. So it must be the user's."""
    assert request.method is not None
    name, kind = find_method(request.method)
    request = replace(request, settings=with_own_names(kind, request.settings))
    source, given = StoredViews.open(request.data), request.settings
    side = source.typical_side()

    # `earlier_run` refuses another method, other data or edited code. Their settings must not be refused before that.
    kept = {"recipe": source.benchmark.recipe} if source.benchmark and source.benchmark.recipe else {}
    if request.kept and (request.kept.method, request.kept.fingerprint) == (name, source.fingerprint):
        known = {*Config.model_fields, *kind.Options.model_fields}
        kept = {key: value for key, value in request.kept.settings.items() if key in known}

    def resolved(settings: Mapping[str, Any], objects: int) -> tuple[Config, Options]:
        return resolve(kind, source, objects, side, {**kept, **settings})

    # The settings name the split, and the number of its objects then chooses the recipe.
    classes, objects = _objects_of(source, resolved(given, 2)[0], request.classes)
    config, options = resolved(given, len(objects))
    _check_mode(config, source)
    request.monitoring.check(config)
    if pretrained := Pretrained(request.init, config, source) if request.init else None:
        config, options = resolved(pretrained.settings(given), len(objects))
    if unused := sorted(config.unused & set(given)):
        raise InputError(
            f"{unused[0]} has no effect with the optimiser {config.optimiser} and the backbone {config.backbone}. "
            "Leave it out."
        )
    if backbone_code := find_backbone(config.backbone):
        config = config.model_copy(update={"backbone": backbone_code.name})
    built = build_networks(name, kind, config, options, source.description, backbone_code, pretrained)
    views: ViewSource = source
    if config.fresh:
        assert request.fresh_views is not None
        views = request.fresh_views(source, config.image_size, built.method.members)
    run = Run(
        request=request,
        name=name,
        method=built.method,
        config=config,
        preprocessing=built.preprocessing,
        source=source,
        views=views,
        objects=objects,
        classes=classes,
        code=code_digest(kind),
        backbone_code=backbone_code,
        inherited=built.inherited,
    )
    _check_changes(run)
    _check_latents_and_members(run)
    _check_samples(run)
    if config.recipe == TINY and "epochs" not in {**kept, **given}:
        run = _within_budget(run)
    if request.monitoring.score_every:
        check_tuning_objects(source, classes, run.seen)
    return run


def _within_budget(run: Run) -> Run:
    """As many epochs as the CPU budget allows. That depends on the method's views, so its networks must be built."""
    epochs = max(CPU_BUDGET.images // (run.images_per_step * run.steps_per_epoch), 1)
    warmup = run.config.warmup_epochs
    if "warmup_epochs" not in run.request.settings:
        warmup = min(warmup, epochs // 10)
    return replace(run, config=run.config.model_copy(update={"epochs": epochs, "warmup_epochs": warmup}))


def _objects_of(
    source: StoredViews, config: Config, classes: str | Sequence[str] | None
) -> tuple[tuple[str, ...], Integers]:
    """The names of the chosen classes, and the numbers of the objects to train on."""
    objects = without_tuning_objects(source, config.split) if config.tuning else source.objects(config.split)
    if classes is None:
        return (), objects
    labels = source.class_labels(classes, config.split)
    names = tuple(source.description.classes[label] for label in labels)
    return names, objects[np.isin(source.labels[objects], labels)]


def _check_mode(config: Config, source: ViewSource) -> None:
    if config.mode == "saccades" and config.saliency and not source.description.has_saliency:
        raise InputError(
            f"Saccades follow a saliency map, and {source.name} has none. Add one with `add_saliency('shards', PATH)`, "
            "or draw fixations uniformly with `settings={'saliency': False}`."
        )
    if config.mode == "poses" and not source.description.has_latents:
        raise InputError(f"{source.name} holds plain images, with no poses. Use a rendered dataset, or no `action=`.")
    if config.mode != "saccades" and not (config.saliency and config.inhibition):
        raise InputError(f"`saliency` and `inhibition` apply to saccades, but this run is on {config.mode}.")
    if config.input_size < _SMALLEST_PATCH:
        raise InputError(f"A patch is a third of the image. Give an `image_size=` of at least {3 * _SMALLEST_PATCH}.")


def _check_changes(run: Run) -> None:
    description, dataset = run.source.description, run.source.name
    # A method that can do without an action is not held to the default one.
    told = run.method.setup.action.changes if "action" in run.request.settings or run.method.uses_action else []
    for change in [*told, *run.required_changes]:
        if change.mode != run.config.mode:
            raise InputError(
                f"A {change.name} is a change between {change.mode}, but this run is on {run.config.mode}. "
                "Choose an `action=`, a target and a dataset of one kind."
            )
        if change.mode != "poses" or (description.varies(change) and _differs_within_objects(change, run)):
            continue
        cause = f"The views of an object in {dataset} do not differ in {change.name}."
        if not description.schema.from_table:
            raise InputError(f"{cause} {description.how_to_vary(change)}, or choose another `action=` or target.")
        choices = ", ".join(each.name for each in description.changes) or "none"
        raise InputError(
            f"{run.title} cannot be trained: {description.lacks(change, dataset) or cause} "
            f"Or give another `action=` or target. The table has: {choices}."
        )


def _differs_within_objects(change: Change, run: Run) -> bool:
    """A table's factor may belong to the object, such as its size. Its change between views is then always 0."""
    if not run.source.description.schema.from_table:
        return True
    index = run.source.index
    values = replace(change, encode=None).value(index.latents, run.source.description.schema)
    return bool((values != values[index.object_first[index.object]]).any())


def _check_latents_and_members(run: Run) -> None:
    description, latents = run.views.description, run.method.required_latents()
    if (latents or run.method.members) and run.config.mode != "poses":
        raise InputError(
            f"{run.title} needs the {'latents' if latents else 'members'} of whole views, but this run is on "
            f"{run.config.mode}. Use a rendered dataset, and an `action=` between its views."
        )
    for name in latents:
        choose(f"latent of {run.source.name}:", name, description.schema.names)
    choose_members(run.method.members, description, run.views_read)


def _check_samples(run: Run) -> None:
    config, source, objects = run.config, run.views, run.objects
    where = f"the {config.split} split of {source.name}"
    if config.batch_size > len(objects):
        which = "objects of those classes" if run.classes else "objects"
        remedy = f"Give `batch_size={len(objects)}` or less." if len(objects) > 1 else "Add objects."
        raise InputError(
            f"A batch of {config.batch_size:,} is larger than the {len(objects):,} {which} in {where}. {remedy}"
        )
    if (fewest := int(source.view_counts[objects].min())) < run.views_read:
        remedy = "Render with more `views=`"
        if source.description.schema.from_table:
            remedy = "Add views, or give `action='augmentation'`"
        if "observations" in run.settings and fewest > 1:
            remedy += f", or give `settings={ {'observations': fewest - 1} }`"
        raise InputError(
            f"{run.title} needs {run.views_read} distinct views of an object, and {source.name} has objects with "
            f"{fewest}. {remedy}."
        )
    if run.method.needs_labels and (missing := np.count_nonzero(source.labels[objects] < 0)):
        raise InputError(
            f"{run.title} needs class labels, and {missing:,} objects in {where} have none. "
            "Choose a labelled split with `settings={'split': NAME}`, or another target."
        )
