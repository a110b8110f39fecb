"""Demo vehicles. Each function returns a shape's main parts and its trim; the nose points along +Y."""

from itertools import product

from iebench.render.sources.demo.paints import Uniform
from iebench.render.sources.demo.parts import Part, box, cylinder, ellipsoid, lathe, tube


def airplane(draw: Uniform) -> tuple[list[Part], list[Part]]:
    radius, span, chord, sweep = draw(0.12, 0.2), draw(0.7, 1.1), draw(0.4, 0.6), draw(0.05, 0.5)
    outline = [(0, -1), (0.35, -0.95), (1, -0.3), (1, 0.6), (0.8, 0.8), (0.45, 0.94), (0, 1)]
    main = [lathe([(radius * r, y) for r, y in outline]).turned("x", -90)]
    fin, wing_at, has_engines = draw(0.35, 0.55), draw(0, 0.3), draw(0, 1) < 0.7
    trim = [box((0.04, 0.36, fin), (0, -0.75, fin / 2), (1, 0.5), -0.2)]
    trim.append(ellipsoid((radius * 0.65, 0.24, radius * 0.7), (0, 0.55, radius * 0.6)))
    wing = box((0.05, chord, span), (0, wing_at, span / 2), (0.6, draw(0.3, 0.8)), -sweep)
    tail = box((0.035, 0.26, 0.38), (0, -0.8, 0.19), (1, 0.5), -0.12)
    for side in (-1, 1):
        main.append(wing.turned("y", side * 85))
        trim.append(tail.turned("y", side * 90))
        if has_engines:
            trim.append(cylinder(0.07, 0.3, (side * span * 0.45, wing_at + chord * 0.3 - sweep * 0.4, -0.05), "y"))
    return main, trim


def car(draw: Uniform) -> tuple[list[Part], list[Part]]:
    width, height, wheel = draw(0.75, 0.95), draw(0.26, 0.42), draw(0.16, 0.25)
    cabin, cabin_height, cabin_at = draw(0.8, 1.25), draw(0.26, 0.42), draw(-0.35, -0.15)
    main = [box((width, 2, height), top=(0.95, draw(0.85, 0.98)), lean=-0.03)]
    trim = [box((width * 0.9, cabin, cabin_height), (0, cabin_at, (height + cabin_height) / 2), (0.85, 0.65), -0.08)]
    main.append(box((width * 0.8, cabin * 0.68, 0.04), (0, cabin_at - 0.08, height / 2 + cabin_height)))
    axle = draw(0.55, 0.68)
    for x, y in product((-1, 1), repeat=2):
        trim.append(cylinder(wheel, 0.16, (x * width * 0.47, y * axle, -height / 2), "x"))
    trim += [ellipsoid((0.11, 0.07, 0.08), (x * width * 0.3, 0.95, 0)) for x in (-1, 1)]
    if draw(0, 1) < 0.4:
        trim.append(box((width, 0.14, 0.16), (0, -0.86, height / 2 + 0.08), (1, 1.3), -0.08))
    return main, trim


def sailboat(draw: Uniform) -> tuple[list[Part], list[Part]]:
    beam, draught, mast, boom = draw(0.26, 0.42), draw(0.2, 0.32), draw(1.1, 1.7), draw(0.7, 1.0)
    bowl = lathe([(0, -1), (0.5, -0.85), (0.85, -0.45), (1, 0), (0, 0)]).stretched((beam, 1, draught))
    hull = bowl.positions.copy()
    hull[:, 0] *= 1 - 0.5 * hull[:, 1].clip(0)
    hull[:, 1] = hull[:, 1].clip(-0.75)
    sail = box((0.02, boom, mast - 0.3), (0, -boom / 2, mast / 2 + 0.15), (1, 0.06), boom * 0.47)
    main = [bowl._replace(positions=hull), sail.turned("z", draw(10, 35)).moved((0, 0.2, 0))]
    trim = [tube([(0, 0.2, 0), (0, 0.2, mast + 0.05)], 0.03), box((beam, draw(0.3, 0.55), 0.16), (0, -0.25, 0.07))]
    trim.append(box((0.04, 0.25, 0.3), (0, -0.15, -draught - 0.1), (1, 2), 0.1))
    if draw(0, 1) < 0.7:
        trim.append(box((0.02, 0.65, mast * 0.7), (0, 0.6, mast * 0.35 + 0.1), (1, 0.05), -0.33))
    return main, trim
