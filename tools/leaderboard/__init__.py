"""The named benchmarks' data and leaderboards. Each benchmark's folder holds its statistics and reference results."""

from pathlib import Path

from iebench.benchmark.named_benchmarks import Benchmark


def shipped_folder(benchmark: Benchmark) -> Path:
    return Path(__file__).with_name(benchmark.stem)
