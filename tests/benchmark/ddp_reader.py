"""Run by torchrun: two epochs from each kind of dataset, with a collective at every step."""

import sys

import torch
from torch import distributed
from torch.utils.data import DataLoader

from iebench.benchmark import EpochSampler, load

if __name__ == "__main__":
    stream = load(sys.argv[1], views=2, stream=True, batch_size=4)
    distributed.init_process_group("gloo")
    pairs = load(sys.argv[1], views=2)
    sampler = EpochSampler(pairs, 4)
    loaders = {
        "map": DataLoader(pairs, batch_sampler=sampler, num_workers=2),
        "stream": DataLoader(stream, 4, num_workers=2),
    }
    seen = {"map leftover": sampler.leftover, "stream leftover": stream.leftover}
    for name, loader in loaders.items():
        seen[name] = [[], []]
        for items in seen[name]:
            for batch in loader:
                distributed.all_reduce(torch.ones(1))
                items += map(tuple, torch.column_stack([batch["object"], batch["view"]]).tolist())
    torch.save(seen, f"{sys.argv[2]}/{distributed.get_rank()}.pt")
    distributed.destroy_process_group()
