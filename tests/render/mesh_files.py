"""Small mesh files for tests, and what they should look like once loaded."""

import io
import zipfile

import numpy as np
from PIL import Image

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)
TRIANGLE = "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n"
# Level once loaded, so that the camera and all the lights see it.
SQUARE_VERTICES = "v -.4 0 .4\nv .4 0 .4\nv .4 0 -.4\nv -.4 0 -.4\nvt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\n"
SQUARE = f"mtllib a.mtl\n{SQUARE_VERTICES}usemtl paint\nf 1/1 2/2 3/3 4/4\n"
CUBE = "".join(f"v {x} {y} {z}\n" for x in (-0.3, 0.3) for y in (-0.3, 0.3) for z in (-0.3, 0.3)) + (
    "f 1 2 4 3\nf 5 7 8 6\nf 1 5 6 2\nf 3 4 8 7\nf 1 3 7 5\nf 2 6 8 4\n"
)


def png(pixels, mode=None):
    """From an array, or from one colour."""
    pixels = np.asarray(pixels, np.uint8)
    image = Image.fromarray(np.tile(pixels, (4, 4, 1)) if pixels.ndim == 1 else pixels)
    buffer = io.BytesIO()
    (image.convert(mode) if mode else image).save(buffer, "PNG")
    return buffer.getvalue()


def write(folder, files):
    """Returns the path of the first file."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / next(iter(files))


def write_zip(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def triangles(mesh):
    return mesh.vertices[mesh.faces]


def area(mesh):
    a, b, c = triangles(mesh).astype(float).swapaxes(0, 1)
    return np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2


def texel_at(mesh, face, weights):
    """The bilinear texture colour at barycentric `weights` of a face."""
    from scipy.ndimage import map_coordinates

    texture = mesh.materials[mesh.face_materials[face]].texture
    u, v = np.asarray(weights) @ mesh.uvs[face]
    place = [[(1 - v) * texture.shape[0] - 0.5], [u * texture.shape[1] - 0.5]]
    return np.array(
        [map_coordinates(c, place, float, order=1, mode="grid-wrap")[0] for c in texture.transpose(2, 0, 1)]
    )


def assert_same_mesh(a, b):
    for name in ("vertices", "faces", "normals", "uvs", "face_materials"):
        np.testing.assert_array_equal(getattr(a, name), getattr(b, name), name)
    np.testing.assert_equal([vars(each) for each in a.materials], [vars(each) for each in b.materials])
    assert a.notices == b.notices


def assert_valid(mesh):
    """All that Mesh promises to engines, whose compiled loops do not check it."""
    count = len(mesh.faces)
    layouts = {
        "vertices": (np.float32, (len(mesh.vertices), 3)),
        "faces": (np.int32, (count, 3)),
        "normals": (np.float32, (count, 3, 3)),
        "uvs": (np.float32, (count, 3, 2)),
        "face_materials": (np.int32, (count,)),
    }
    for name, layout in layouts.items():
        values = getattr(mesh, name)
        assert (values.dtype, values.shape) == layout and values.flags.c_contiguous and np.isfinite(values).all(), name
    assert count and 0 <= mesh.faces.min() and mesh.faces.max() < len(mesh.vertices)  # noqa: SIM300
    assert set(mesh.face_materials) == set(range(len(mesh.materials)))
    np.testing.assert_allclose(np.linalg.norm(mesh.normals, axis=-1), 1, atol=1e-4)
    for material in mesh.materials:
        assert material.texture is None or (material.texture.dtype, material.texture.shape[2]) == (np.uint8, 3)
        assert material.alpha_texture is None or material.alpha_texture.ndim == 2
        assert all(0 <= value <= 1 for value in (*material.colour, material.alpha, material.roughness))
