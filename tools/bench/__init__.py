"""Benchmarks of speed and memory, each as a ratio to a peer in the same run.

Every command imports this module, so it holds only the arguments. Each benchmark's work is in the module of its name.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field

from iebench.benchmark.progress import Stages
from iebench.benchmark.published import SCENE_OBJECTS, SCENE_SIDE, SCENE_VIEWS
from iebench.models.saliency.settings import SaliencySettings
from iebench.tools.arguments import Count, LocalPath, Whole, public, split_names
from iebench.tools.bench.harness import Figures, open_bench


@public
def bench_render(
    *,
    shapenet: LocalPath | None = None,
    meshes: LocalPath | None = None,
    demo: bool = False,
    references: LocalPath | None = None,
    peer: LocalPath | None = None,
    baseline: LocalPath | None = None,
    rows: str | Sequence[str] | None = None,
    limit: Count | None = None,
    views: Count = SCENE_VIEWS,
    size: int = SCENE_SIDE,
    cycles_views: Count = 10,
    rounds: Count = 3,
    seed: Whole = 0,
    progress: bool | Stages = False,
) -> Figures:
    """Measure rendering end to end, from mesh files to shards, beside another release, a peer script and Cycles.

    Args:
        references: A folder with latents.csv. Each row needs <synset>_<model>_<view>.png and ..._mask.png there.
        peer: A Python script to time. It is given a folder of models, and must draw 50 views of each.
        baseline: A checkout of another release of iebench, whose `render` is run.
        rows: Any of baseline, peer, cycles, fidelity, memory, scaling, determinism, factors and profile. By default,
            all that can run.
        views: The views of each object.
        cycles_views: The number of views on which Cycles is timed.
        rounds: Timed rounds of both releases, interleaved, after one to warm up.
    """
    from iebench.render.sources.opening import DEMO_OBJECTS, mesh_source
    from iebench.tools.bench.render import RenderBenchmark

    source = mesh_source(shapenet, meshes, max(DEMO_OBJECTS, limit or 0) if demo else None, 0)
    models = {"shapenet": shapenet, "meshes": meshes, "demo": demo}
    with open_bench(progress) as bench:
        given = limit, views, size, seed, references, peer, cycles_views, baseline, models, rounds
        return RenderBenchmark(bench, source, *given).measure(split_names(rows))


@public
def bench_engines(
    reference: LocalPath,
    *,
    shapenet: LocalPath | None = None,
    engine: str = "fast",
    samples: Count | None = None,
    every: Count = 1,
    encoder: str = "timm:resnet18.a1_in1k",
    degrees: float = 5.0,
    probe_views: Annotated[int, Field(ge=2)] = 20,
    progress: bool | Stages = False,
) -> Figures:
    """Draw a reference's views again with another engine, and compare pixels, features and probes.

    Args:
        reference: A dataset from `render_dataset()`, or a folder of PNG files with their latents.csv.
        shapenet: Where its models are. By default, they are procedural shapes.
        engine: What draws the same views: fast, pyrender or cycles.
        samples: Samples for each pixel. By default, the engine's own number.
        every: Take only every Nth view of the reference.
        encoder: As for `evaluate_checkpoint()`, or none to compare pixels alone.
        degrees: The rotation between a view and the neighbouring pose that it is compared with.
        probe_views: The views of each object on which the probes are fitted. They are new, from the same ranges.
    """
    from iebench.render.sources.opening import DEMO_OBJECTS, mesh_source
    from iebench.tools.bench.engines import measure

    source = mesh_source(shapenet, None, None if shapenet else DEMO_OBJECTS, 0)
    with open_bench(progress) as bench:
        return measure(bench, reference, source, engine, samples, every, encoder, degrees, probe_views)


@public
def bench_geometry(
    *,
    shapenet: LocalPath | None = None,
    meshes: LocalPath | None = None,
    demo: bool = False,
    limit: Count = 24,
    views: Count = SCENE_VIEWS,
    size: int = SCENE_SIDE,
    rounds: Count = 3,
    progress: bool | Stages = False,
) -> Figures:
    """Measure what mask, depth, normals and pose add to a render's time and size, from mesh files to shards.

    Args:
        views: The views of each object.
    """
    from iebench.render.sources.opening import mesh_source
    from iebench.tools.bench.geometry import measure

    source = mesh_source(shapenet, meshes, limit if demo else None, 0)
    with open_bench(progress) as bench:
        return measure(bench, source, limit, views, size, rounds)


@public
def bench_scenes(
    *,
    shapenet: LocalPath | None = None,
    meshes: LocalPath | None = None,
    demo: bool = False,
    objects_per_scene: str = "3:6",
    scenes: Annotated[int, Field(ge=2)] = 8,
    views: Count = 24,
    size: int = SCENE_SIDE,
    cycles_views: Count = 8,
    rounds: Count = 3,
    seed: Whole = 0,
    progress: bool | Stages = False,
) -> Figures:
    """Measure the speed and the fidelity of scenes beside Cycles, with a moving camera and with a moving object.

    Args:
        objects_per_scene: The fewest and the most.
        scenes: The number of scenes.
        views: The views of each scene.
        cycles_views: The number of scenes of which Cycles draws one view.
        rounds: Timed builds, after one to warm up.
    """
    from iebench.tools.bench.scenes import measure

    models = {"shapenet": shapenet, "meshes": meshes, "demo": demo}
    asked = {"objects_per_scene": objects_per_scene, "scenes": scenes, "views": views, "size": size, "seed": seed}
    with open_bench(progress) as bench:
        return measure(bench, models | asked, cycles_views, rounds)


@public
def bench_load(
    *,
    data: LocalPath | None = None,
    workers: Whole = 2,
    pairs: Annotated[int, Field(ge=64)] = 4096,
    rounds: Count = 3,
    objects: Annotated[int, Field(ge=100)] = sum(SCENE_OBJECTS),
    models: Count = 200,
    scratch: LocalPath | None = None,
    progress: bool | Stages = False,
) -> Figures:
    """Measure reading beside the published layout, opening a full-size index, and how a build grows.

    Args:
        data: A small dataset of JPEG views to read. By default, generated pictures.
        workers: DataLoader workers, the same for every reader.
        pairs: Pairs that each reader reads in a round.
        objects: Objects of the synthetic index, with 50 views each.
        models: Models of the smaller build; 200 fill a shard.
        scratch: A folder for about 1.5 GB of temporary files. By default, the system's.
    """
    from iebench.tools.bench.load import measure

    with open_bench(progress, scratch) as bench:
        return measure(bench, data, workers, pairs, rounds, objects, models)


@public
def bench_fresh(
    *,
    shapenet: LocalPath | None = None,
    limit: Count = 48,
    size: int = 128,
    rounds: Count = 3,
    objects: Count = 50_000,
    items: Whole = 2000,
    progress: bool | Stages = False,
) -> Figures:
    """Measure fresh views beside the offline render, and their memory with many objects.

    Args:
        shapenet: The models: ShapeNetCore v2, unpacked or zipped. By default, procedural shapes.
        objects: The procedural shapes with which memory is watched.
        items: How many of them are read meanwhile. 0 skips it.
    """
    from iebench.tools.bench.fresh import measure

    with open_bench(progress) as bench:
        return measure(bench, shapenet, limit, size, rounds, objects, items)


@public
def bench_saliency(
    *,
    weights: LocalPath | None = None,
    centerbias: str | Path | None = None,
    images: LocalPath | None = None,
    batch_size: Count = 4,
    rounds: Count = 3,
    work_size: int = 512,
    device: str = "cpu",
    precision: Sequence[str] = (),
    memory_images: Whole = 320,
    progress: bool | Stages = False,
) -> Figures:
    """Compare speed and maps with deepgaze-pytorch, if it is installed, and watch memory over a build.

    Args:
        weights: The file deepgaze2e.pth. By default synthetic weights, which need no download.
        centerbias: A .npy log-density, or uniform. By default, a synthetic one.
        images: A folder of images. By default, generated ones of 96 x 96.
        batch_size: Images in the one batch that each round maps.
        work_size: The longer side in pixels as DeepGaze sees it.
        device: auto, cpu, cuda, cuda:N or mps. One device is used.
        precision: Also measure this precision: float16 or bfloat16.
        memory_images: Images of the build whose memory is watched, at work size 128. 0 skips it.
    """
    from iebench.tools.bench.saliency import measure

    settings = SaliencySettings("deepgaze2e", weights, centerbias, work_size)
    with open_bench(progress) as bench:
        return measure(bench, settings, images, batch_size, rounds, device, precision, memory_images)


@public
def bench_train(
    *,
    cases: str | Sequence[str] = "seq-jepa,equicaps,simclr@augmentation",
    batch_size: Annotated[int, Field(ge=2)] = 64,
    image_size: Annotated[int, Field(ge=16)] = 64,
    steps: Count = 8,
    device: str = "auto",
    data: LocalPath | None = None,
    progress: bool | Stages = False,
) -> Figures:
    """Time real training steps beside the bare arithmetic and a plain float32 loop, and time the input pipeline.

    Args:
        cases: What to train, as METHOD or METHOD@ACTION, each with its default recipe.
        batch_size: Objects in a step.
        image_size: The side of an image in pixels.
        steps: Timed steps of each kind, interleaved, after two to warm up.
        device: auto, cpu, cuda or mps.
        data: A rendered dataset. By default, procedural shapes.
    """
    from iebench.tools.bench.train import measure

    with open_bench(progress) as bench:
        return measure(bench, split_names(cases), batch_size, image_size, steps, device, data)


@public
def bench_eval(
    *,
    objects: Annotated[int, Field(ge=100)] = sum(SCENE_OBJECTS),
    images: Annotated[int, Field(ge=14)] = 150,
    agreement: bool = True,
    encoder: str = "random:timm:vit_small_patch14_dinov2",
    scratch: LocalPath | None = None,
    progress: bool | Stages = False,
) -> Figures:
    """Project the time of top-1, rotation, translation and colour on 3DIEBench-T, and measure their memory.

    Also time the quick tasks depth, normals and correspondence together, against the encoder's own passes.

    Args:
        objects: Objects of the synthetic cache, each 50 x 512. The full size takes 2.7 GB.
        images: About how many images of 256 pixels each way is timed on, through a ResNet-18 on one thread.
        agreement: Also run both ways to the end on a small set.
        encoder: What the dense tasks score, on about `images=` images at 224 pixels, or none to leave them out.
            The default has DINOv2-small's layers, and needs no download.
        scratch: A folder for its temporary files. By default, the system's.
    """
    from iebench.tools.bench.eval import measure

    with open_bench(progress, scratch) as bench:
        return measure(bench, objects, images, agreement, encoder)


BENCHMARKS: dict[str, Callable[..., Figures]] = {
    function.__name__.removeprefix("bench_"): function
    for function in (
        bench_render,
        bench_engines,
        bench_geometry,
        bench_scenes,
        bench_load,
        bench_fresh,
        bench_saliency,
        bench_train,
        bench_eval,
    )
}
