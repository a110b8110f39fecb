"""Small demo objects. Each function returns a shape's main parts and its trim."""

import numpy as np

from iebench.render.sources.demo.paints import Uniform
from iebench.render.sources.demo.parts import Part, arc, box, cylinder, ellipsoid, lathe, tube


def mug(draw: Uniform) -> tuple[list[Part], list[Part]]:
    height, foot, waist, wall = draw(0.85, 1.4), draw(0.34, 0.5), draw(0.44, 0.54), draw(0.04, 0.07)
    outside = [(0, 0), (foot, 0), (waist, height / 2), (0.5, height)]
    inside = [(0.5 - wall, height), (waist - wall, height / 2), (foot - wall, wall), (0, wall)]
    grip = arc((0, waist - wall / 2, height * 0.54), (draw(0.3, 0.45), height * draw(0.24, 0.33)), -100, 92)
    return [lathe(outside + inside[:1], sides=24)], [lathe(inside, sides=24), tube(grip, draw(0.05, 0.08))]


def teapot(draw: Uniform) -> tuple[list[Part], list[Part]]:
    height, neck, reach = draw(0.65, 1.1), draw(0.22, 0.34), draw(0.8, 1.0)
    foot, belly = draw(0.28, 0.44), draw(0.5, 0.6)
    radii = [foot, (foot + 3 * belly) / 4, belly, (neck + 3 * belly) / 4, neck]
    body = lathe([(0, 0), *zip(radii, np.array([0, 0.2, 0.45, 0.75, 1]) * height, strict=True)], sides=24)
    lid = lathe([(neck + 0.03, 0), (neck * 0.6, 0.08), (0, 0.1)], (0, 0, height))
    spout = [(0, 0.35, height * 0.3), (0, 0.66, height * 0.42), (0, reach - 0.12, height * 0.8), (0, reach, height)]
    grip = arc((0, -0.4, height * 0.52), (draw(0.4, 0.55), height * 0.3), 85, 275)
    knob = ellipsoid((0.08, 0.08, 0.08), (0, 0, height + 0.15))
    return [body, tube(spout, draw(0.11, 0.16), 0.055)], [lid, knob, tube(grip, draw(0.04, 0.06))]


def guitar(draw: Uniform) -> tuple[list[Part], list[Part]]:
    lower, upper, depth, neck = draw(0.38, 0.5), draw(0.27, 0.35), draw(0.12, 0.26), draw(0.7, 1.05)
    shoulder = lower * draw(0.9, 1.15)
    main = [cylinder(lower, depth, axis="y"), cylinder(upper, depth * 0.97, (draw(0, 0.07), 0, shoulder), "y")]
    top, head = shoulder + upper * 0.5 + neck, draw(0.16, 0.24)
    main.append(box((head, 0.07, 0.28), (0, depth / 2 - 0.03, top + 0.12), (draw(0.7, 1.2), 1), -0.06))
    trim = [box((0.13, 0.08, neck), (0, depth / 2, top - neck / 2), (0.8, 1))]
    trim += [cylinder(0.13, 0.03, (0, depth / 2, shoulder * 0.7), "y"), box((0.32, 0.06, 0.08), (0, depth / 2, -0.12))]
    trim += [box((0.1, 0.04, 0.04), (head * 0.6, depth / 2 - 0.06, top + 0.04 + 0.08 * peg)) for peg in range(3)]
    return main, trim


def house(draw: Uniform) -> tuple[list[Part], list[Part]]:
    width, depth, height, roof = draw(1.0, 1.6), draw(0.8, 1.1), draw(0.6, 1.1), draw(0.35, 0.65)
    main = [box((width, depth, height), (0, 0, height / 2))]
    main.append(box((0.18, 0.18, roof + 0.2), (width * 0.28, -depth * 0.2, height + roof / 2 + 0.1)))
    trim = [box((width + 0.16, depth + 0.2, roof), (0, 0, height + roof / 2), (draw(0.5, 1), 0.02))]
    trim += [
        box((0.26, 0.06, 0.46), (-width * 0.25, depth / 2, 0.24)),
        box((0.4, 0.25, 0.06), (-width / 4, depth / 2, 0)),
    ]
    trim.append(box((width * 0.3, 0.06, 0.24), (width * 0.2, depth / 2, height * 0.58)))
    if draw(0, 1) < 0.5:
        main.append(box((0.5, depth * 0.7, height * 0.55), (width / 2 + 0.24, 0, height * 0.28)))
    return main, trim


def dog(draw: Uniform) -> tuple[list[Part], list[Part]]:
    length, girth, legs, head = draw(0.5, 0.8), draw(0.22, 0.32), draw(0.4, 0.7), draw(0.19, 0.27)
    skull = np.array([0, length + 0.08, draw(0.3, 0.55)])
    main = [ellipsoid((girth, length, girth)), tube([(0, length * 0.6, 0), tuple(skull)], girth * 0.65, head * 0.6)]
    trim = [
        ellipsoid((head, head, head), skull),
        cylinder(head * 0.55, draw(0.3, 0.45), skull + (0, head, -0.05), "y", 0.7),
    ]
    trim.append(
        tube([(0, -length * 0.85, 0.05), (0, -length - 0.18, 0.2), (0, -length - 0.22, draw(0.3, 0.6))], 0.06, 0.03)
    )
    ear, stride = draw(0.14, 0.28), draw(-0.15, 0.15)
    for side in (-1, 1):
        main.append(box((0.13, 0.06, ear), skull + (side * head * 0.55, -0.03, head * 0.65 + ear / 2), (0.2, 0.5)))
        for end in (-1, 1):
            x, y = side * girth * 0.55, end * length * 0.55
            trim.append(tube([(x, y, 0), (x, y + side * end * stride, -legs)], 0.1, 0.065))
    return main, trim
