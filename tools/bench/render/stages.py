"""Where a view's time goes: a profile of the producer, summed by the module of the fast engine that spends it."""

import cProfile
import pstats
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from iebench.benchmark.builder import Item
from iebench.render.producer import RenderProducer

_OUTSIDE = {"encode_image": "JPEG", "make_sample": "labels", "load": "reading meshes"}


def profile_stages(producer: RenderProducer, items: Sequence[Item]) -> dict[str, float]:
    """CPU milliseconds a view, largest first. The profiler itself inflates the part that is Python."""
    profiler = cProfile.Profile(time.thread_time)
    producer.start(0)
    with closing(producer), profiler:
        for _ in producer.produce(items):
            pass
    statistics: Any = pstats.Stats(profiler)
    seconds: Counter[str] = Counter()
    for (file, _, function), (_, _, own, whole, callers) in statistics.stats.items():
        if Path(file).parent.name == "fast":
            seconds[Path(file).stem] += own
        elif function in _OUTSIDE and any(Path(caller[0]).stem == "producer" for caller in callers):
            seconds[_OUTSIDE[function]] += whole
    seconds["NumPy and the rest"] = statistics.total_tt - sum(seconds.values())
    views = sum(item.views for item in items)
    return {stage: 1000 * spent / views for stage, spent in seconds.most_common()}
