"""Shading points: places on the surface at which light is computed, in blocks of (field, lane).

Vectors and colours take three fields. All shading is in the object's frame, so one bake serves every view.
"""

from iebench.render.engines.fast import materials as material_table
from iebench.render.engines.fast.lanes import LANES, Ints
from iebench.render.engines.fast.memory import FloatArray, aligned, blocks_for, gather, store
from iebench.render.engines.fast.vectors import Triple, read, read3
from iebench.render.jit import kernel_part

POSITION = 0
NORMAL = 3
"""The shading normal."""
FACING = 6
"""The normal of the face's plane."""
TO_VIEWER = 9
ROUGHNESS, SPECULAR, METALLIC = 12, 13, 14

DIRECT = 15
"""Light from the sun, the sky and the spot that a white surface would reflect."""
GLOSS = 18
"""Their specular reflection, which the surface's colour does not tint."""
BOUNCED = 21
"""Like DIRECT, for light from the floor and from the object itself."""
BLOCKED = 24
"""The cosine-weighted share of directions in which the object hides the surroundings."""
LOBE_LOSS, LOBE_GLOSS = 25, 26
"""See `brdf.lobe_table`."""


def new_points(count: int) -> FloatArray:
    return aligned((blocks_for(count), LOBE_GLOSS + 1, LANES))


@kernel_part
def store_material(points: FloatArray, block: int, table: FloatArray, material: Ints) -> None:
    row = material * table.shape[1]
    store(points, (block, ROUGHNESS), gather(table, row + material_table.ROUGHNESS))
    store(points, (block, SPECULAR), gather(table, row + material_table.SPECULAR))
    store(points, (block, METALLIC), gather(table, row + material_table.METALLIC))


@kernel_part
def bounce_reflectance(colour: Triple, loss: float, gloss: float, metallic: float) -> Triple:
    """What a surface reflects of BOUNCED. Glossy paths end at the next surface, so a metal reflects none."""
    brightness = colour[0] + colour[1] + colour[2]
    kept = (1 - metallic) * brightness / (brightness + loss)
    return kept * (colour[0] + gloss), kept * (colour[1] + gloss), kept * (colour[2] + gloss)


@kernel_part
def radiance(points: FloatArray, point: int, colour: Triple, emission: Triple) -> Triple:
    """The light that leaves a point for the viewer, if the surface has this colour."""
    direct, gloss, bounced = read3(points, point, DIRECT), read3(points, point, GLOSS), read3(points, point, BOUNCED)
    lobes = read(points, point, LOBE_LOSS), read(points, point, LOBE_GLOSS)
    reflectance = bounce_reflectance(colour, lobes[0], lobes[1], read(points, point, METALLIC))
    return (
        emission[0] + gloss[0] + colour[0] * direct[0] + reflectance[0] * bounced[0],
        emission[1] + gloss[1] + colour[1] * direct[1] + reflectance[1] * bounced[1],
        emission[2] + gloss[2] + colour[2] * direct[2] + reflectance[2] * bounced[2],
    )
