"""`resolved-config.json`: all that decides a run's weights, and the way from such a file back to the run.

Like a checkpoint it gets shared, so it knows files by name and content, not by path. No code that it names is run.
"""

import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from iebench.benchmark.actions import DEFAULT_ACTIONS
from iebench.benchmark.errors import InputError, choose
from iebench.benchmark.io.config_file import read_config
from iebench.benchmark.io.files import write_atomically
from iebench.benchmark.io.redaction import last_name
from iebench.models.checkpoints.dataset_lookup import fingerprint_at, locate, recall, remember
from iebench.models.checkpoints.format import CHECKPOINT, RESOLVED_CONFIG, migrate_settings
from iebench.models.config import RUN_FIELDS
from iebench.models.methods import METHODS, Method
from iebench.models.training.setup.pretrained import READING, Init
from iebench.models.training.setup.run import Request, Run
from iebench.models.user_code import split_code_name

logger = logging.getLogger(__name__)

_KEY_DIGITS = 32
_TIMM_FOLDER = "timm:local-dir:"


class _Fields(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Data(_Fields):
    name: str
    fingerprint: str
    has_latents: bool = False
    """It decides the normalisation."""


class _Init(_Fields):
    source: str
    sha256: str | None = None
    reading: dict[str, str] = {}


class _Filed(_Fields):
    method: str | None = None
    data: str | _Data | None = None
    classes: str | list[str] | None = None
    init: str | _Init | None = None
    ranks: int | None = None


def warn_of_other_ranks(request: Request, ranks: int) -> None:
    if request.ranks not in (None, ranks):
        logger.warning(
            f"The run in `config=` had {request.ranks} process(es), and this has {ranks}. Each draws its own "
            "augmentations and dropout, so give as many `devices=` to get the same weights."
        )


def write_config(folder: Path, run: Run, ranks: int) -> None:
    """Paths are noted in the user's cache, under keys that follow from the content."""
    fingerprint = run.source.fingerprint
    init = run.request.init
    remember(run.source.reader.folder, fingerprint[:_KEY_DIGITS])
    fields: dict[str, Any] = {
        "method": run.name,
        "data": {
            "name": run.source.name,
            "fingerprint": fingerprint,
            "has_latents": run.source.description.has_latents,
        },
    }
    if run.classes:
        fields["classes"] = list(run.classes)
    if init and (began := run.inherited.init):
        source, place = began["source"], Path(init.source.removeprefix("hf:").removeprefix(_TIMM_FOLDER))
        if began["sha256"] and place.expanduser().exists():
            remember(place.expanduser(), began["sha256"][:_KEY_DIGITS])
            source = source.removeprefix("hf:")  # which elsewhere would be a name on the Hub
        reading = {name: value for name, value in init.reading.items() if not split_code_name(value)}
        fields["init"] = {"source": source, "sha256": began["sha256"], "reading": reading}
    write_atomically(folder / RESOLVED_CONFIG, json.dumps({**fields, "ranks": ranks, **run.settings}, indent=1) + "\n")


def complete_request(given: Request, reading: Mapping[str, Any], path: Path | None) -> Request:
    """`given` over the file at `path`. `reading` holds the user's arguments for opening the weights to start from."""
    if split_code_name(reading.get("arch")):
        given = replace(given, settings={"backbone": reading["arch"], **given.settings})
    request = _over_file(given, path) if path else given
    if request.method is None or request.data is None:
        missing = "a method" if request.method is None else "`data=`"
        raise InputError(f"Give {missing}, or the resolved-config.json of a run to repeat as `config=`.")
    if request.init is None and reading:
        raise InputError(f"`{next(iter(reading))}=` describes the weights of `init=`. Give those, or leave it out.")
    return replace(request, init=request.init and replace(request.init, reading={**request.init.reading, **reading}))


def _over_file(given: Request, path: Path) -> Request:
    settings = read_config(path)
    try:
        filed = _Filed(**{name: settings.pop(name) for name in RUN_FIELDS if name in settings})
    except ValidationError as error:
        fault = error.errors()[-1]
        raise InputError(f"{path} has a wrong {fault['loc'][0]}: {fault['msg']}.") from None
    if filed.ranks:  # so `train` wrote it
        settings = migrate_settings(settings)
    init = _Init(source=filed.init) if isinstance(filed.init, str) else filed.init
    _refuse_code(path, given, filed.method, settings, init)
    usual: Mapping[Any, str] = {**DEFAULT_ACTIONS, "poses": METHODS.get(str(filed.method), Method).default_action}
    if settings.get("action") == usual.get(str(settings.get("mode"))):
        settings.pop("action", None)  # a method that does without it is not held to an action that nobody chose
    return replace(
        given,
        method=given.method or filed.method,
        data=given.data or _dataset(filed.data, path),
        settings={**settings, **given.settings},
        classes=filed.classes if given.classes is None else given.classes,
        init=_init(given.init, init, path),
        ranks=filed.ranks,
    )


def _refuse_code(path: Path, given: Request, method: str | None, settings: dict[str, Any], init: _Init | None) -> None:
    named = {}
    if given.method is None and split_code_name(method):
        named[str(method)] = f"the method {method}"
    if init and given.init is None and split_code_name(init.source):
        named[init.source] = f"`init={init.source!r}`"
    if init and any(map(split_code_name, init.reading.values())):
        raise InputError(f"{path} names code under init, and a settings file never runs any. Take it out of the file.")
    if split_code_name(settings.get("backbone")):
        backbone = str(settings.pop("backbone"))
        comes_with_init = given.init and last_name(given.init.source) == last_name(backbone)
        if "backbone" not in given.settings and not comes_with_init:
            named.setdefault(backbone, f"`settings={ {'backbone': backbone} }`")
    if named:
        raise InputError(
            f"{path} names code, and a settings file never runs any. "
            f"If you trust it, give {' and '.join(named.values())} yourself, with the path to the file."
        )


def _dataset(filed: str | _Data | None, path: Path) -> str | None:
    if not isinstance(filed, _Data):
        return filed
    found = locate({**dict(filed), "key": filed.fingerprint[:_KEY_DIGITS]}, path)
    if fingerprint_at(Path(found)) != filed.fingerprint:
        raise InputError(
            f"{path} is of a run on the dataset {filed.name}, and none with its content was found. Give `data=`."
        )
    logger.info("Using the dataset %s.", found)
    return found


def _init(given: Init | None, filed: _Init | None, path: Path) -> Init | None:
    if filed is None:
        return given
    for name in filed.reading:
        choose(f"entry of {path}'s init", name, READING)
    if given:
        names = {last_name(given.source), CHECKPOINT if Path(given.source, CHECKPOINT).is_file() else None}
        return replace(given, reading=filed.reading) if last_name(filed.source) in names else given
    noted = recall(filed.sha256[:_KEY_DIGITS]) if filed.sha256 else None
    scheme = _TIMM_FOLDER if filed.source.startswith(_TIMM_FOLDER) else ""
    source = f"{scheme}{noted}" if noted and noted.exists() else filed.source
    if split_code_name(source):
        raise InputError(f"{source} is code, and a settings file never runs any. If you trust it, give it as `init=`.")
    if ":" not in source and not Path(source).exists():
        raise InputError(f"{path} is of a run that began from {source}, which was not found. Give `init=`.")
    return Init(source, filed.reading, filed.sha256)
