"""Demo furniture. Each function returns a shape's main parts and its trim; the front faces +Y."""

from itertools import product

from iebench.render.sources.demo.paints import Uniform
from iebench.render.sources.demo.parts import Part, box, cylinder, lathe, tube


def _legs(draw: Uniform, width: float, depth: float, height: float) -> list[Part]:
    thickness, is_round = draw(0.05, 0.1), draw(0, 1) < 0.5
    leg = cylinder(thickness * 0.45, height, taper=1.4) if is_round else box((thickness, thickness, height))
    inset = (width / 2 - thickness, depth / 2 - thickness)
    return [leg.moved((x * inset[0], y * inset[1], -height / 2)) for x, y in product((-1, 1), repeat=2)]


def chair(draw: Uniform) -> tuple[list[Part], list[Part]]:
    width, depth, back, lean = draw(0.7, 1.0), draw(0.7, 0.95), draw(0.7, 1.2), draw(0, 0.25)
    main, trim = [box((width, depth, draw(0.08, 0.18)))], _legs(draw, width, depth, draw(0.55, 0.9))
    rear = 0.05 - depth / 2
    if draw(0, 1) < 0.5:
        main.append(box((width * 0.96, 0.08, back), (0, rear, back / 2), (draw(0.7, 1.1), 1), -lean))
    else:
        slats = int(draw(3, 6))
        main.append(box((width, 0.1, draw(0.15, 0.35)), (0, rear - lean, back)))
        for slat in range(slats):
            trim.append(
                box((0.07, 0.05, back), ((slat / (slats - 1) - 0.5) * (width - 0.1), rear, back / 2), lean=-lean)
            )
    if draw(0, 1) < 0.4:
        for x in (-width / 2, width / 2):
            trim += [box((0.1, depth, 0.06), (x, -0.03, 0.36)), box((0.06, 0.06, 0.36), (x, depth * 0.35, 0.18))]
    return main, trim


def desk(draw: Uniform) -> tuple[list[Part], list[Part]]:
    width, depth, height = draw(1.3, 1.9), draw(0.65, 1.0), draw(0.65, 0.9)
    drawers, span, drop = int(draw(2, 5)), draw(0.4, 0.55), height * draw(0.6, 0.98)
    x = (width - span) / 2 - 0.03
    main = [box((width, depth, draw(0.05, 0.11))), box((span, depth * 0.9, drop), (x, 0, -drop / 2))]
    trim = _legs(draw, width, depth, height)
    for drawer in range(drawers):
        trim.append(box((span * 0.8, 0.05, 0.7 * drop / drawers), (x, depth * 0.46, -(drawer + 0.55) * drop / drawers)))
    if draw(0, 1) < 0.5:
        trim.append(box((width * 0.95, 0.05, 0.2), (0, 0.04 - depth / 2, 0.11)))
    return main, trim


def sofa(draw: Uniform) -> tuple[list[Part], list[Part]]:
    width, depth, back, arm = draw(1.6, 2.4), draw(0.75, 1.0), draw(0.45, 0.75), draw(0.15, 0.3)
    seats, arm_height, round_arms = int(draw(2, 4)), draw(0.2, 0.38), draw(0, 1) < 0.5
    main = [box((width, depth, 0.3)), box((width, 0.24, back), (0, 0.12 - depth / 2, 0.15 + back / 2), (1, 0.6), -0.1)]
    trim = _legs(draw, width, depth, draw(0.22, 0.35))
    for x in (-width / 2, width / 2):
        main.append(box((arm, depth * 1.02, 0.28 + arm_height), (x, 0, arm_height / 2)))
        if round_arms:
            main.append(cylinder(arm * 0.7, depth * 1.06, (x, 0, 0.14 + arm_height), "y"))
    span = (width - arm) / seats
    for seat in range(seats):
        trim.append(box((span * 0.94, depth * 0.8, 0.14), ((seat + 0.5 - seats / 2) * span, depth * 0.12, 0.21)))
    if draw(0, 1) < 0.4:
        main.append(box((span, 0.6, 0.4), ((seats - 1) * span / 2, depth / 2 + 0.28, 0.06)))
    return main, trim


def lamp(draw: Uniform) -> tuple[list[Part], list[Part]]:
    foot, height, reach, mouth, length = (
        draw(0.25, 0.4),
        draw(0.9, 1.3),
        draw(0.3, 0.6),
        draw(0.24, 0.4),
        draw(0.3, 0.5),
    )
    elbow, head = (0, -draw(0.1, 0.35), height * draw(0.5, 0.7)), (0, reach, height)
    shade = lathe([(mouth, -length), (mouth * draw(0.6, 0.85), -length / 2), (mouth * 0.35, 0.05), (0, 0.05)])
    base = cylinder(foot, 0.1, taper=0.8) if draw(0, 1) < 0.6 else box((foot * 1.7, foot * 2, 0.1))
    thickness = draw(0.035, 0.055)
    trim = [tube([(0, 0, 0), elbow], thickness), tube([elbow, head], thickness), cylinder(0.08, 0.14, elbow, "x")]
    return [shade.turned("x", draw(10, 50)).moved(head), base], trim
