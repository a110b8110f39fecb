"""CPU time a view of the two things that the fast engine is compared with."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from iebench.benchmark.builder import Item
from iebench.benchmark.errors import IebenchError
from iebench.render.producer import RenderProducer
from iebench.render.renderer import make_engine
from iebench.render.sources import MeshSource, ShapeNetSource, SourceObject
from iebench.render.sources.assets import FolderAssets
from iebench.render.sources.shapenet import SHAPENET_MESH
from iebench.render.sources.zips import ZipAssets
from iebench.tools.bench.render.runs import cpu_seconds
from iebench.tools.terminal import progress_bar

PEER_VIEWS, PEER_SIZE = 50, 256
CYCLES_SAMPLES = 100


def time_peer(script: Path, source: MeshSource, items: Sequence[Item]) -> float:
    """Milliseconds. The script gets the same models in ShapeNet's layout; its start-up counts, as ours does."""
    with tempfile.TemporaryDirectory(prefix="iebench-bench-") as folder:
        for number, item in enumerate(items):
            path = Path(folder, "00000000", f"{number:06d}", "models", "model_normalized.obj")
            path.parent.mkdir(parents=True)
            path.write_bytes(_as_obj(source, item.source[0]))
        began = cpu_seconds()
        done = subprocess.run(
            [sys.executable, script.absolute(), folder], stdin=subprocess.DEVNULL, capture_output=True
        )
        seconds = cpu_seconds() - began
    if done.returncode:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise IebenchError(f"{script} failed with exit code {done.returncode}: {last_words}")
    return 1000 * seconds / (PEER_VIEWS * len(items))


def _as_obj(source: MeshSource, listed: SourceObject) -> bytes:
    if isinstance(source, ShapeNetSource):
        place, members = listed.source
        where = source.path / place
        return (FolderAssets(where / listed.model) if members is None else ZipAssets(where, members)).read(
            SHAPENET_MESH
        )
    mesh = source.load(listed)
    lines = [f"v {x} {z} {-y}" for x, y, z in mesh.vertices.tolist()]
    return "\n".join([*lines, *(f"f {a} {b} {c}" for a, b, c in (mesh.faces + 1).tolist()), ""]).encode()


def time_cycles(producer: RenderProducer, items: Sequence[Item], views: int) -> tuple[float, str]:
    """Milliseconds, and Blender's version. A run that only starts and loads the same meshes is subtracted."""
    chosen = [items[index] for index in np.random.default_rng(producer.sampler.seed).integers(len(items), size=views)]
    meshes = [producer.source.load(item.source[0]) for item in chosen]
    seconds = []
    with progress_bar("Cycles", "views") as progress:
        for draw in (False, True):
            began = cpu_seconds()
            with closing(make_engine("cycles", producer.settings.size, samples=CYCLES_SAMPLES)) as engine:
                version = engine.start()
                for number, (item, mesh) in enumerate(zip(chosen, meshes, strict=True)):
                    engine.prepare(mesh)
                    if draw:
                        engine.render(producer.sampler.sample(item.synset, item.model, number + 1)[-1])
                        progress(number + 1, views)
            seconds.append(cpu_seconds() - began)
    return 1000 * (seconds[1] - seconds[0]) / views, version
