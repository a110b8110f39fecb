import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader, Subset

from iebench.benchmark import EpochSampler, InputError, load


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 60), st.integers(1, 7), st.integers(1, 4), st.booleans())
def test_ranks_take_equal_steps_and_share_no_item(length, batch_size, world_size, drop_last):
    whole, rest = divmod(length, batch_size * world_size)
    steps = whole if drop_last else whole + (rest > 0)
    if steps == 0 or steps * world_size > length:
        with pytest.raises(InputError, match="equal steps"):
            EpochSampler(range(length), batch_size, 0, 0, world_size, drop_last=drop_last)
        return
    samplers = [
        EpochSampler(range(length), batch_size, 0, n, world_size, drop_last=drop_last) for n in range(world_size)
    ]
    ranks = [list(sampler) for sampler in samplers]
    assert {len(batches) for batches in ranks} == {len(sampler) for sampler in samplers} == {steps}
    assert all(1 <= len(batch) <= batch_size for batches in ranks for batch in batches)
    taken = [index for batches in ranks for batch in batches for index in batch]
    assert samplers[0].leftover == rest * drop_last
    assert len(taken) == len(set(taken) & set(range(length))) == length - samplers[0].leftover


def test_order_and_leftover_follow_seed_and_epoch(caplog):
    caplog.set_level("INFO", "iebench")
    sampler = EpochSampler(range(23), 5, seed=3)
    assert "leaves out 3 of 23" in caplog.text
    passes = [list(sampler) for _ in range(3)]
    assert len({frozenset(sum(batches, [])) for batches in passes}) == 3
    assert list(EpochSampler(range(23), 5, seed=3)) == passes[0] != list(EpochSampler(range(23), 5, seed=4))
    sampler.set_epoch(1)
    assert list(sampler) == list(sampler) == passes[1]
    assert list(EpochSampler(range(5), 2, shuffle=False, drop_last=False)) == [[0, 1], [2, 3], [4]]


@pytest.mark.parametrize("wrap", [lambda pairs: pairs, lambda pairs: Subset(pairs, range(16))])
def test_a_resumed_epoch_gives_the_rest_of_its_pairs(synthetic_dataset, wrap):
    def loader(workers):
        dataset = wrap(load(synthetic_dataset, views=2))
        sampler = EpochSampler(dataset, 4)
        return DataLoader(dataset, batch_sampler=sampler, num_workers=workers, persistent_workers=workers > 0)

    unbroken, resumed = loader(2), loader(0)
    epochs = [[batch["latents"].tolist() for batch in unbroken] for _ in range(3)]
    resumed.batch_sampler.set_epoch(2, start=1)
    assert len(resumed) == 3
    assert [batch["latents"].tolist() for batch in resumed] == epochs[2][1:] != epochs[1][1:]
    with pytest.raises(InputError, match="an epoch has 4"):
        resumed.batch_sampler.set_epoch(2, start=5)


def test_given_as_a_plain_sampler_it_says_what_to_do(synthetic_dataset):
    dataset = load(synthetic_dataset)
    with pytest.raises(InputError, match="batch_sampler"):
        next(iter(DataLoader(dataset, 4, sampler=EpochSampler(dataset, 4))))
