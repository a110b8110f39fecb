"""Shading points: places on the surface at which light is computed, in blocks of (field, lane).

Vectors and colours take three fields. All shading is in the object's frame, so one bake serves every view.
"""

from typing import NamedTuple

from iebench.render.engines.fast.simd.lanes import LANES, Floats, Ints
from iebench.render.engines.fast.simd.load_store import FloatArray, aligned, blocks_for, gather_from
from iebench.render.engines.fast.simd.vectors import Triple, plus_scaled, scaled
from iebench.render.jit import kernel_part

POSITION = 0
FACING = 3
"""The normal of the face's plane."""
NORMAL = 6
"""The shading normal."""
TO_VIEWER = 9
ROUGHNESS, SPECULAR, METALLIC = 12, 13, 14

DIRECT = 15
"""Light from the sun and the sky that a white surface would reflect."""
GLOSS = 16
"""Their specular reflection, which the surface's colour does not tint."""
SPOT_DIRECT, SPOT_GLOSS = 17, 18
"""The same for a white spot that nothing hides."""
SPOT_SHARE = 19
"""How much of the spot's disc the point sees."""
BOUNCED = 20
"""Like DIRECT, in three colours, for light from the floor and from the object itself."""
LOBE_LOSS, LOBE_GLOSS = 23, 24
"""See `brdf.lobe_table`."""
BLOCKED = 25
"""The cosine-weighted share of directions in which the object hides the surroundings."""
OPENNESS = 26
"""The share of directions that are open. Unlike BLOCKED, it leaves out the BRDF's gain."""
BULGE = 27
"""How far above the face the smooth surface lies that its corners' normals describe."""

_WHITE = 1.0, 1.0, 1.0


class PointLighting(NamedTuple):
    """The light at eight shading points. Each attribute is the field of the same name."""

    direct: Floats
    gloss: Floats
    spot_direct: Floats
    spot_gloss: Floats
    spot_share: Floats
    bounced: Triple
    lobe_loss: Floats
    lobe_gloss: Floats
    metallic: Floats


def new_points(count: int) -> FloatArray:
    return aligned((blocks_for(count), BULGE + 1, LANES))


@kernel_part
def _field_of(points: FloatArray, numbers: Ints, field: int) -> Floats:
    """One field of any eight points."""
    return gather_from(points, (numbers >> 3) * ((BULGE + 1) * LANES) + (numbers & 7), field * LANES)


@kernel_part
def light_of(points: FloatArray, numbers: Ints) -> PointLighting:
    return PointLighting(
        _field_of(points, numbers, DIRECT),
        _field_of(points, numbers, GLOSS),
        _field_of(points, numbers, SPOT_DIRECT),
        _field_of(points, numbers, SPOT_GLOSS),
        _field_of(points, numbers, SPOT_SHARE),
        (
            _field_of(points, numbers, BOUNCED),
            _field_of(points, numbers, BOUNCED + 1),
            _field_of(points, numbers, BOUNCED + 2),
        ),
        _field_of(points, numbers, LOBE_LOSS),
        _field_of(points, numbers, LOBE_GLOSS),
        _field_of(points, numbers, METALLIC),
    )


@kernel_part
def bounce_kept(colour: Triple, lobe_loss: Floats, metallic: Floats) -> Floats:
    """The share of bounced light that a surface reflects on. It is 0 for a metal, since glossy paths end."""
    brightness = colour[0] + colour[1] + colour[2]
    return (1.0 - metallic) * brightness / (brightness + lobe_loss)


@kernel_part
def response(light: PointLighting, spot: Triple, colour: Triple, emission: Triple) -> tuple[Triple, Triple]:
    """The radiance as a linear function of the base colour, near `colour`: its offset and its slope.

    `spot` is the spot's colour, times the visible share of its disc.
    """
    bounced = scaled(light.bounced, bounce_kept(colour, light.lobe_loss, light.metallic))
    gloss = plus_scaled(plus_scaled(emission, _WHITE, light.gloss), spot, light.spot_gloss)
    direct = plus_scaled(plus_scaled(bounced, _WHITE, light.direct), spot, light.spot_direct)
    return plus_scaled(gloss, bounced, light.lobe_gloss), direct
