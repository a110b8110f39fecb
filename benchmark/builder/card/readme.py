"""`README.md`: the dataset card.

A rerun replaces a card only if it equals what this module writes. Reword it, and older cards count as edited.
"""

import json

from iebench.benchmark.builder.card.attribution import attribution
from iebench.benchmark.camera import SCENE_FLOOR_HEIGHT
from iebench.benchmark.columns import QUATERNION, Column
from iebench.benchmark.io.images import IMAGE_FORMATS
from iebench.benchmark.shards import Manifest
from iebench.benchmark.shards.geometry import DEPTH_STEPS, stored_fields
from iebench.benchmark.shards.manifest import files_of_render
from iebench.benchmark.shards.members import DEPTH, KEPT, NORMALS, member_of, pixel_maps

_POSES = """\
## Poses

Angles are radians. `R = Rz(rot_z) Ry(rot_y) Rx(rot_x)`, which is SciPy's `Rotation.from_euler("xyz", ...)`.
The object is translated first and rotated second: `world = R (p + t)`, with +Z up. `quaternion` is (x, y, z, w).
The rotation from view 1 to view 2 is `R1.T @ R2`.

"""
_SCENES = f"""\
## Scenes

The views of a scene belong together, and its meshes occur in no other split. A scene has no class, so `cls` is -1.
Its objects stand upright on the floor, z = {SCENE_FLOOR_HEIGHT}. Each has its label and pose under `objects` in `json`.
The pose beside that list is the world's. If an object moves, `object_x`, `object_y` and `object_turn` place it there.

"""
_PAIRS = """\
import glob, itertools, random, webdataset

def pairs(samples):  # an object's views are adjacent, so pair them before shuffling
    for name, views in itertools.groupby(samples, lambda sample: sample["__key__"].rpartition("_")[0]):
        views = list(views)
        random.shuffle(views)
        for a, b in zip(views[::2], views[1::2]):
            yield {"__key__": name, **{f"a.{member}": a[member] for member in a if member[:2] != "__"},
                   **{f"b.{member}": b[member] for member in b if member[:2] != "__"}}
"""
_TABLE_FIELDS = "`model` (the object), `view`, `file_name`, `image_mark` (a digest of the pixels) and the factors"
_MOST_LEVELS = 100
CAMERA = "The camera is OpenCV's, as in BOP: x right, y down, z forward, and the top-left pixel's centre at (0, 0)."
_READING_DEPTH = f"""\
webdataset's image decoders would clip the depth to 8 bits, so read it from the undecoded sample:

```python
import glob, io, numpy, webdataset
from PIL import Image
shards = sorted(glob.glob("*/*.tar"))
sample = next(iter(webdataset.WebDataset(shards, shardshuffle=False, empty_check=False)))
depth = numpy.asarray(Image.open(io.BytesIO(sample["{DEPTH.suffix}"]))) / {DEPTH_STEPS}
print(depth.shape)  # in scene units
```

"""


def readme(manifest: Manifest) -> str:
    about, splits = attribution(manifest), manifest.splits
    # Hugging Face takes only letters, digits and underscores in the name of a split.
    data_files = "".join(f'  - split: "{name.replace("-", "_")}"\n    path: "{name}/*.tar"\n' for name in splits)
    counts = "".join(
        f"| {name} | {n['objects']:,} | {n['samples']:,} | {n['shards']:,} |\n" for name, n in splits.items()
    )
    members = "".join(f"| `{name}` | {_describe(name, manifest)} |\n" for name in manifest.members)
    failures = f"\n{len(manifest.failures):,} objects are missing because they failed: see `failures.jsonl`.\n"
    spec = "".join(f"    {line}\n" for line in json.dumps(manifest.recipe, indent=2).splitlines())
    citations = "\n## Citations\n\n" + "".join(f"- {text}\n" for text in about.citations)
    licence = "".join(f"{field}: {value}\n" for field, value in about.licence.items())
    # Indented, so that no name is taken for markup.
    names = "".join(f"    {label}: {' '.join(name.split())}\n" for label, name in enumerate(manifest.classes))
    classes = f"## Classes\n\nBy label. A class keeps its label even if it has no objects here.\n\n{names}\n"
    poses = _SCENES if manifest.description.objects_per_scene else _POSES
    conventions = (poses if manifest.description.schema.is_scene else "") + _geometry(manifest) + _factors(manifest)
    return f"""\
---
pretty_name: {about.title}
{licence}configs:
- config_name: default
  data_files:
{data_files}---

# {about.title}

{about.summary} Format version {manifest.format_version}.

![Preview](preview.jpg)

| split | objects | samples | shards |
|---|---|---|---|
{counts}{failures if manifest.failures else ""}
| member | content |
|---|---|
{members}
{_loading(manifest)}
{conventions}{classes if names else ""}## Specification

{spec}
{_making_again(manifest)}## Terms

{about.terms}
{citations if about.citations else ""}"""


def _making_again(manifest: Manifest) -> str:
    spec = manifest.recipe
    if spec.get("command") != "render":
        return ""
    flags = "".join(f" --{name} PATH" for name in files_of_render(spec))
    return f"To render it again:\n\n    iebench render --config manifest.json{flags} --out again\n\n"


def _describe(member: str, manifest: Manifest) -> str:
    if member == "json" and manifest.columns is not None:
        return _TABLE_FIELDS
    text = member_of(member, manifest.origin).description
    if member != manifest.description.image_member:
        return KEPT if member in IMAGE_FORMATS else text
    if manifest.channel_order == "bgr":
        text += ", **with red and blue exchanged** as in the published 3DIEBench files"
    if manifest.kind == "saliency":
        text += "; its alpha channel is the saliency map, `255 p / max p`, at least 1"
    return text


def _loading(manifest: Manifest) -> str:
    split = "train" if "train" in manifest.splits else next(iter(manifest.splits))
    # Plain "rgb8" and "pil" would drop the fourth channel.
    decoder = "rgba8" if manifest.kind == "saliency" else "rgb8"
    variables = {manifest.description.image_member: "image", "cls": "label", "json": "fields"}
    members = [member for member in variables if member in manifest.members]
    names, quoted = ", ".join(variables[member] for member in members), ", ".join(f'"{member}"' for member in members)
    stored = "red and blue exchanged, as stored" if manifest.channel_order == "bgr" else decoder[:-1].upper()
    counts = manifest.splits[split]
    opened = f"""\
shards = sorted(glob.glob("{split}/*.tar"))
samples = webdataset.WebDataset(shards, shardshuffle=len(shards), empty_check=False)"""
    if manifest.description.has_latents and counts["samples"] > counts["objects"]:
        both = ", ".join(f'"{turn}.{member}"' for turn in "ab" for member in members)
        example = f"""\
{_PAIRS}
{opened}
samples = samples.compose(pairs).shuffle(2000).decode("{decoder}")
samples = samples.to_tuple({both})
for {names}, {", ".join(f"other_{variables[member]}" for member in members)} in samples:"""
    else:
        example = f"""\
import glob, webdataset
{opened}
samples = samples.shuffle(2000).decode("{decoder}").to_tuple({quoted})
for {names}{"," if len(members) == 1 else ""} in samples:"""
    return f"""\
## Loading

Run these in this folder, or put its path in front. With `webdataset`:

```python
{example}
    print(image.shape)  # uint8 (height, width, channels): {stored}
```

With Hugging Face `datasets`:

```python
import datasets
rows = datasets.load_dataset("webdataset", data_files="{split}/*.tar", split="train", streaming=True)
for row in rows:
    {names} = {", ".join(f'row["{member}"]' for member in members)}
    print(image.size)  # a PIL image: {stored}
```

`iebench.benchmark.load(folder, split="{split}")` also checks every read, always gives true RGB, and with `views=2`
draws pairs with their relative poses.
"""


def _factors(manifest: Manifest) -> str:
    if not manifest.columns:
        return ""
    # Indented, so that no name is taken for markup.
    lines = "".join(f"    {column.name}: {_meaning(column)}\n" for column in manifest.columns)
    return f"## Factors\n\nEach is a field of `json`, or of its `table` if another field has that name.\n\n{lines}\n"


def _meaning(column: Column) -> str:
    if column.kind in QUATERNION:
        return f"{column.kind[1]} of the quaternion that turns the object"
    if column.kind != "category":
        return "an angle in radians" if column.kind == "angle" else "a number"
    if len(column.levels) > _MOST_LEVELS:
        return f"one of {len(column.levels):,} categories, which manifest.json lists"
    return "a category: " + ", ".join(f"{at} is {' '.join(name.split())}" for at, name in enumerate(column.levels))


def _geometry(manifest: Manifest) -> str:
    maps, fields = pixel_maps(manifest.description), stored_fields(manifest.description)
    if not (fields or DEPTH.name in maps or NORMALS.name in maps):
        return ""
    rows = "".join(f"| `{name}` | {text} |\n" for name, text in fields.items())
    table = f"| field of `json` | content |\n|---|---|\n{rows}\n" if fields else ""
    return f"## Geometry\n\n{CAMERA}\n\n{table}{_READING_DEPTH if DEPTH.name in maps else ''}"
