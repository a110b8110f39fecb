"""Everything random in a run is seeded by its purpose."""

from iebench.benchmark.latents import seeded_digest


def seed_for(*purpose: str | int) -> int:
    return int.from_bytes(seeded_digest(7, *purpose), "little")
