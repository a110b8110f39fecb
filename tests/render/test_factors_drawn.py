"""Each further factor in each engine, against closed forms."""

from contextlib import closing

import numpy as np
import pytest
from every_engine import ENGINES
from mesh_files import RED, SQUARE, SQUARE_VERTICES, png, write
from scipy.spatial.transform import Rotation

from iebench.benchmark.camera import intrinsics
from iebench.benchmark.latents import named_latents
from iebench.render import load_mesh, scene
from iebench.render.backgrounds import Backgrounds
from iebench.render.engines import engine_class
from iebench.render.renderer import view_of

SIZE = 48
MIDDLE = slice(SIZE // 2 - 3, SIZE // 2 + 3), slice(SIZE // 2 - 3, SIZE // 2 + 3)
WHITE_LIGHT = {"light_theta": 1.6, "light_phi": 1.5 * np.pi, "floor_hue": 0.15}
OPEN_LIGHT = 1.2426 / np.pi + 0.05
SPECK = SQUARE_VERTICES.replace(".4", ".01") + "f 1 2 3 4\n"


@pytest.fixture(scope="module", params=ENGINES)
def engine(request):
    with closing(engine_class(request.param)(SIZE, True, None if request.param == "fast" else 24)) as made:
        made.start()
        yield made


@pytest.fixture
def draw(engine, tmp_path):
    def drawn(obj, mtl="", files=None, side=0.0, backgrounds=None, **factors):
        files = {"models/a.obj": obj, "models/a.mtl": f"newmtl paint\n{mtl}\n", **(files or {})}
        engine.prepare(load_mesh(write(tmp_path, files), normalise=False))
        return engine.render(view_of(named_latents(WHITE_LIGHT | factors), side, backgrounds))

    return drawn


def rays(azimuth=0.0, elevation=np.pi / 4, distance=2.5):
    """The eye, and a ray of unit depth through each pixel: a level camera over +Y, raised and then turned."""
    turn, steps = Rotation.from_euler("xz", [elevation, azimuth]), 0.36 * (2 * (np.arange(SIZE) + 0.5) / SIZE - 1)
    level = np.stack(np.broadcast_arrays(-steps, -1.0, -steps[:, None]), axis=-1)
    return turn.apply([0, distance, 0]), level @ turn.as_matrix().T


@pytest.mark.parametrize(
    ("scale", "camera", "angles", "shift"),
    [
        (0.6, (2.0, 0.9, 1.5), (0.1, 0.2, 1.0), (0.1, -0.05, 0.1)),
        (2.0, (-1.0, float(np.float32(np.pi / 2)), 4.0), (0.2, 0, 0.3), (0.3, 0.1, 0)),
        (3.0, (0.3, 0.1, 7.0), (1.4, 0.7, 0), (0, -0.4, 0)),
        (3.0, (0.0, 0.15, 1.0), (0, 0.2, 0), (0, 0, 0.1)),
    ],
    ids=["small and near", "from straight above", "through the floor", "reaching behind the camera"],
)
def test_the_silhouette_is_that_of_cast_rays(draw, scale, camera, angles, shift):
    names = ["camera_azimuth", "camera_elevation", "camera_distance", "rot_x", "rot_y", "rot_z"]
    factors = dict(zip([*names, "trans_x", "trans_y", "trans_z"], [*camera, *angles, *shift], strict=True))
    mask = draw(SQUARE, scale=scale, **factors).mask
    (eye, directions), rotation = rays(*camera), Rotation.from_euler("xyz", angles).as_matrix()
    start, along = eye @ rotation - shift, directions @ rotation
    depth = -start[2] / along[..., 2]
    on_square = np.abs(start + depth[..., None] * along).max(-1) < 0.4 * scale
    expected = on_square & (depth > 0.1) & (eye[2] + depth * directions[..., 2] > -1)
    assert 150 < expected.sum() < 2000 and ((mask > 127) != expected).sum() < 0.03 * expected.sum()


def test_a_scaled_object_is_lit_like_a_larger_mesh(draw):
    light = {"light_theta": 0.4, "light_phi": 1, "rot_x": 0.2, "camera_distance": 5, "camera_elevation": 0.6}
    for scale, side in [(2.5, "1"), (0.5, ".2")]:
        scaled = draw(SQUARE, scale=scale, **light).pixels.astype(int)
        grown = draw(SQUARE.replace(SQUARE_VERTICES, SQUARE_VERTICES.replace(".4", side)), **light).pixels
        assert np.abs(scaled - grown).mean() < 0.45 and np.abs(scaled - grown).max() <= 15


def test_a_low_camera_sees_the_sky_above_a_level_horizon(draw):
    pixels = draw(SPECK, camera_elevation=0.2, camera_azimuth=1, camera_distance=10).pixels.astype(float)
    horizon = round(SIZE / 2 * (1 - np.tan(0.2) / 0.36))
    assert np.abs(pixels[: horizon - 2] - 0.273 * 255).max() < 2
    floor = scene.display_levels(OPEN_LIGHT * np.array([0.6, 0.564, 0.24]))
    np.testing.assert_allclose(pixels[horizon + 2 : horizon + 5].mean((0, 1)), floor, atol=2)
    np.testing.assert_allclose(pixels[-3:].mean((0, 1)), floor, atol=2)


@pytest.mark.parametrize("paint", ["Kd 1 0 0", "map_Kd t.png"])
def test_hue_turns_base_colours_about_grey(draw, paint):
    turned = np.clip(Rotation.from_rotvec(0.45 * 2 * np.pi * np.ones(3) / 3**0.5).apply([1, 0, 0]), 0, 1)
    expected = draw(SQUARE, "Kd {} {} {}".format(*turned)).pixels
    found = draw(SQUARE, paint, {"models/t.png": png(RED)}, object_hue=0.45).pixels
    assert expected[MIDDLE].mean((0, 1)).argmax() == 1 and np.abs(found.astype(int) - expected).mean() < 0.3


def test_the_card_hides_its_share_from_its_side_and_changes_nothing_else(draw):
    whole = draw(SQUARE, rot_z=0.4, trans_x=0.7)
    assert whole.card is None and whole.mask[:, 0].any()
    for share, side in [(0.1, 0.0), (0.6, np.pi / 2), (0.95, 4.0)]:
        pixels, mask, card = draw(SQUARE, rot_z=0.4, trans_x=0.7, occlusion=share, side=side)
        assert 1 - mask.sum() / whole.mask.sum() == pytest.approx(share, abs=0.003)
        left, hidden = ([np.average(grid, weights=w) for grid in np.indices(mask.shape)] for w in (mask, whole.mask))
        assert np.subtract(hidden, left) @ [np.sin(side), np.cos(side)] > 0.3
        np.testing.assert_array_equal(pixels[card.coverage() == 0], whole.pixels[card.coverage() == 0])
        assert np.abs(pixels[card.coverage() == 1] - 128.0).max() <= 2
        corners = card.corners() @ intrinsics(SIZE).T / card.depth
        centres = np.stack([*np.indices(mask.shape)[::-1], np.ones(mask.shape)], axis=-1)
        inside = (centres @ np.cross(corners, np.roll(corners, -1, axis=0)).T > 0).all(-1)
        assert card.depth < 2.1 and (inside != card.covers()).sum() <= 2
    assert draw(SQUARE, trans_x=5, occlusion=0.5).card is None


def test_a_background_is_the_floors_colour_upright_and_in_light(draw, tmp_path):
    (tmp_path / "pictures").mkdir()
    quarters = np.array([[(200, 60, 60), (60, 200, 60)], [(60, 60, 200), (120, 120, 120)]])
    (tmp_path / "pictures/a.png").write_bytes(png(quarters.repeat(SIZE // 2, 0).repeat(SIZE // 2, 1).tolist()))
    chosen = {"backgrounds": Backgrounds(tmp_path / "pictures", SIZE), "background": 0, "camera_azimuth": 1}
    before, pixels = draw(SPECK).pixels, draw(SPECK, **chosen).pixels
    found = pixels.reshape(2, SIZE // 2, 2, SIZE // 2, 3)[:, 4:-4, :, 4:-4].mean((1, 3))
    expected = scene.display_levels(OPEN_LIGHT * ((quarters / 255 + 0.055) / 1.055) ** 2.4)
    np.testing.assert_allclose(found, expected, atol=2)
    under_the_spot = draw(SPECK, **chosen, light_theta=0).pixels
    assert (under_the_spot[-8:-4, 28:32, 0].astype(int) > pixels[-8:-4, 28:32, 0] + 10).all()
    np.testing.assert_array_equal(draw(SPECK).pixels, before)
