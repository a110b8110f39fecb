"""Shading points: places on the surface at which light is computed, in blocks of (field, lane).

Vectors and colours take three fields. All shading is in the object's frame, so one bake serves every view.
"""

from iebench.render.engines.fast import materials as material_table
from iebench.render.engines.fast.lanes import LANES, Ints, floats
from iebench.render.engines.fast.memory import FloatArray, aligned, blocks_for, gather, load, store
from iebench.render.engines.fast.vectors import Triple, load3, read, read3
from iebench.render.jit import kernel_part

Light = tuple[Triple, Triple, Triple, Triple]
"""DIRECT, GLOSS, BOUNCED, and (LOBE_LOSS, LOBE_GLOSS, METALLIC)."""

POSITION = 0
FACING = 3
"""The normal of the face's plane."""
NORMAL = 6
"""The shading normal."""
TO_VIEWER = 9
ROUGHNESS, SPECULAR, METALLIC = 12, 13, 14

DIRECT = 15
"""Light from the sun, the sky and the spot that a white surface would reflect."""
GLOSS = 18
"""Their specular reflection, which the surface's colour does not tint."""
BOUNCED = 21
"""Like DIRECT, for light from the floor and from the object itself."""
LOBE_LOSS, LOBE_GLOSS = 24, 25
"""See `brdf.lobe_table`."""
BLOCKED = 26
"""The cosine-weighted share of directions in which the object hides the surroundings."""
OPENNESS = 27
"""The share in which it does not. Unlike BLOCKED, it leaves out the BRDF's gain."""


def new_points(count: int) -> FloatArray:
    return aligned((blocks_for(count), OPENNESS + 1, LANES))


@kernel_part
def store_material(points: FloatArray, block: int, table: FloatArray, material: Ints) -> None:
    row = material * table.shape[1]
    store(points, (block, ROUGHNESS), gather(table, row + material_table.ROUGHNESS))
    store(points, (block, SPECULAR), gather(table, row + material_table.SPECULAR))
    store(points, (block, METALLIC), gather(table, row + material_table.METALLIC))


@kernel_part
def light_of_block(points: FloatArray, block: int) -> Light:
    lobes = (load(points, (block, LOBE_LOSS)), load(points, (block, LOBE_GLOSS)), load(points, (block, METALLIC)))
    return (load3(points, block, DIRECT), load3(points, block, GLOSS), load3(points, block, BOUNCED), lobes)


@kernel_part
def light_of_point(points: FloatArray, point: int) -> Light:
    lobes = (read(points, point, LOBE_LOSS), read(points, point, LOBE_GLOSS), read(points, point, METALLIC))
    return (read3(points, point, DIRECT), read3(points, point, GLOSS), read3(points, point, BOUNCED), lobes)


@kernel_part
def bounce_reflectance(light: Light, colour: Triple) -> Triple:
    """What a surface reflects of BOUNCED. Glossy paths end at the next surface, so a metal reflects none."""
    loss, gloss, metallic = light[3]
    brightness = colour[0] + colour[1] + colour[2]
    kept = (1.0 - floats(metallic)) * brightness / (brightness + loss)
    return (kept * (colour[0] + gloss), kept * (colour[1] + gloss), kept * (colour[2] + gloss))


@kernel_part
def radiance(light: Light, colour: Triple, emission: Triple) -> Triple:
    """What leaves for the viewer, if the surface has this colour."""
    direct, gloss, bounced, _ = light
    reflectance = bounce_reflectance(light, colour)
    return (
        emission[0] + gloss[0] + colour[0] * direct[0] + reflectance[0] * bounced[0],
        emission[1] + gloss[1] + colour[1] * direct[1] + reflectance[1] * bounced[1],
        emission[2] + gloss[2] + colour[2] * direct[2] + reflectance[2] * bounced[2],
    )
