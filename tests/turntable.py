"""Images whose factors can be read off their pixels, with the table that describes them."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

FINISHES = ("gloss", "matt", "wood")
QUATERNION = "qw,qx,qy,qz"


def turntable(folder: Path, objects: int = 30, views: int = 12, seed: int = 0) -> list[dict[str, object]]:
    """Writes the images, and returns their rows. The class is the harder to see, the higher `scale` is."""
    folder.mkdir(parents=True, exist_ok=True)
    random, rows = np.random.default_rng(seed), []
    for number in range(objects):
        weight = random.uniform(0, 1)
        for view in range(views):
            turn, scale, finish = 360 * view / views, random.uniform(0, 1), random.integers(3)
            pose = Rotation.random(random_state=random)
            shown = [np.cos(np.radians(turn)), np.sin(np.radians(turn)), 2 * scale - 1, 2 * weight - 1]
            shown += [*np.eye(3)[finish], *pose.as_matrix().ravel()]
            shown += [np.clip((number % 2 - 0.5) * (scale < 0.5) + random.normal(0, 0.1), -1, 1)]
            pixels = np.zeros((20, 20, 3), np.uint8)
            pixels[:, : len(shown)] = np.rint(127.5 + 127.5 * np.array(shown))[:, None]
            Image.fromarray(pixels).save(folder / (name := f"o{number}_{view}.png"))
            x, y, z, w = pose.as_quat() * random.choice([-1, 1])
            rows.append(
                {
                    **{"file_name": name, "object": number, "label": ["cup", "jar"][number % 2]},
                    **{"split": "val" if number >= 0.7 * objects else "train"},
                    **{"turn": turn, "scale": round(scale, 4), "finish": FINISHES[finish], "weight": round(weight, 4)},
                    **{"qw": w, "qx": x, "qy": y, "qz": z},
                }
            )
    return rows


def write_table(path: Path, rows: list[dict[str, object]], without: tuple[str, ...] = ()) -> Path:
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, [name for name in rows[0] if name not in without], extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return path
