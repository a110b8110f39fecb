"""Which of the DDP processes this is."""

import os

from torch import distributed

from iebench.benchmark.errors import InputError


def rank_and_world(rank: int | None = None, world_size: int | None = None) -> tuple[int, int]:
    """What was given; else the process group's; else torchrun's variables; else a lone process."""
    if world_size is None and rank is None:
        if distributed.is_available() and distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
        if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
            return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        return 0, 1
    if rank is None or world_size is None or not 0 <= rank < world_size:
        raise InputError(f"Give both rank and world_size, with 0 <= rank < world_size; got {rank} and {world_size}.")
    return rank, world_size
