"""The code of a checkpoint's backbone, which the user must name again: the checkpoint's name for it is never run."""

from pathlib import Path

from iebench.benchmark.errors import InputError
from iebench.models.checkpoints.format import Checkpoint
from iebench.models.networks.backbones.own import BackboneCode, find_backbone
from iebench.models.user_code import split_code_name


def named_backbone(
    checkpoint: Checkpoint, path: Path, arch: str | None, has_method: bool
) -> tuple[BackboneCode | None, list[str]]:
    """What `arch` names, and notes on how that differs from what was trained."""
    recorded = checkpoint.config.get("backbone")
    if not split_code_name(recorded):
        if arch is not None:
            raise InputError(f"{path} records its backbone, {recorded}. Leave out `arch=`.")
        return None, []
    if not (code := find_backbone(arch)):
        lacks_method = split_code_name(checkpoint.method) and not has_method
        method = f" Add `method={checkpoint.method!r}` likewise for more than its backbone." if lacks_method else ""
        raise InputError(
            f"The backbone of {path} is made by {recorded}, and a checkpoint never runs code by itself. "
            f"If you trust that file, add `arch={recorded!r}`, with the path to it.{method}"
        )
    if code.attribute != str(recorded).rpartition(":")[2]:
        return code, [f"Its backbone was trained as {recorded}, and is read as {code.name}, as given."]
    return code, [f"The code of {code.name} has changed since it was trained."] * (
        code.digest != checkpoint.backbone_code
    )
