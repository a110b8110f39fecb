from dataclasses import dataclass

import numpy as np
import pytest
import typer
from synthetic import build_synthetic

from iebench.benchmark.builder import Execution, build
from iebench.benchmark.io.images import encode_image
from iebench.benchmark.shards import make_sample
from iebench.benchmark.sources.plan import Plan, Produced, Producer, SourceObject
from iebench.tools.cli.app import build_app


@dataclass
class Blocks(Producer):
    """Random blocks of colour, redder for label 1. A saliency map has all its weight in the top left quarter."""

    saliency: bool

    def produce(self, items):
        for item in items:
            pixels = np.random.default_rng(int(item.model)).integers(0, 128, (4, 4, 4), np.uint8)
            if item.label == 1:
                pixels[..., 0] += 127
            pixels[..., 3] = 0
            pixels[:2, :2, 3] = 255
            pixels = pixels.repeat(9, axis=0).repeat(9, axis=1)[..., : 4 if self.saliency else 3]
            yield Produced([make_sample(item.synset, item.model, 0, item.label, {"png": encode_image(pixels, "png")})])


def build_images(folder, kind):
    """Laid out like STL-10: 24 unlabelled images and 12 labelled ones."""
    items = [SourceObject("none", str(n), -1, "unlabeled", 1) for n in range(24)]
    items += [SourceObject(f"class{n % 2}", str(n), n % 2, "train", 1) for n in range(24, 36)]
    plan = Plan(kind, {"source": {"name": "blocks"}}, ["class0", "class1"], items, bytes_per_view=1000)
    build(plan, Blocks(kind == "saliency"), folder, Execution(workers=0))
    return folder


@pytest.fixture(scope="session")
def datasets(tmp_path_factory, synthetic_dataset):
    """One for each mode, and one with no translation and only two views an object."""
    folder = tmp_path_factory.mktemp("training")
    build_synthetic(folder / "unmoved", views=2, preset="3diebench")
    return {
        "poses": synthetic_dataset,
        "augmentations": build_images(folder / "images", "images"),
        "saccades": build_images(folder / "saliency", "saliency"),
        "unmoved": folder / "unmoved",
    }


@pytest.fixture(scope="session")
def train_command(datasets):
    """The arguments that train a tiny network. Keywords become --set."""

    def command(method, data, out, *flags, **settings):
        small = {"epochs": 1, "batch_size": 8, "backbone_channels": 8, "backbone_blocks": 1, "head_scale": 1 / 32}
        sets = [f"--set={key}={value}" for key, value in {**small, **settings}.items() if value is not None]
        arguments = ["train", method, "--data", datasets.get(data, data), "--out", out, "--device", "cpu", *flags]
        return [*map(str, arguments), *sets]

    return command


@pytest.fixture(scope="session")
def parser():
    """Making it takes a tenth of the time of a tiny run."""
    return typer.main.get_command(build_app())


@pytest.fixture
def train(cli, train_command, parser, tmp_path, monkeypatch):
    """Train in this process, into tmp_path/run unless `out` is given."""
    monkeypatch.setattr("iebench.tools.cli.app.build_app", lambda: parser)

    def run(method, data="poses", *flags, out=None, expect=0, **settings):
        return cli(*train_command(method, data, out or tmp_path / "run", "--json", *flags, **settings), expect=expect)

    return run
