"""glTF 2 and GLB: the default scene, in the pose that it has before any animation."""

from collections import defaultdict

from iebench.render.formats import limits
from iebench.render.formats.assets import Assets
from iebench.render.formats.gltf.backfaces import separate_backfaces
from iebench.render.formats.gltf.document import DRACO, MESHOPT, Document
from iebench.render.formats.gltf.materials import MATERIAL_EXTENSIONS, MaterialConverter, uv_sets
from iebench.render.formats.gltf.primitives import Primitive, has_triangles, merged, place, stated_size
from iebench.render.formats.gltf.scene_graph import INSTANCING, VISIBILITY, SceneGraph
from iebench.render.formats.materials.baking import finest_detail
from iebench.render.formats.parsing import parsing
from iebench.render.formats.surface import Surface, check_finite, join, no_faces
from iebench.render.mesh import MeshError

# These describe lights, data or alternatives, and leave the object as it is by default.
_IMMATERIAL = (
    "EXT_lights_image_based",
    "KHR_animation_pointer",
    "KHR_lights_punctual",
    "KHR_materials_variants",
    "KHR_xmp_json_ld",
)
_UNDERSTOOD = {DRACO, *MESHOPT, "KHR_mesh_quantization", INSTANCING, VISIBILITY, *MATERIAL_EXTENSIONS, *_IMMATERIAL}


def read_gltf(assets: Assets, path: str, shapenet_rules: bool) -> Surface:
    """With `shapenet_rules` every face is two-sided, as in the OBJ that the file was made from."""
    with parsing(path, "glTF 2"):
        document = Document(assets, path, culls=not shapenet_rules)
        _check_requirements(document)
        parts, notices = _parts_by_material(document)
        for part in parts.values():
            check_finite(part.vertices["POSITION"], path)
        if len(parts) > 1 or not shapenet_rules:
            parts = separate_backfaces(document, parts)
        converter = MaterialConverter(document, assets, finest_detail([part.triangles() for part in parts.values()]))
        surface = join([converter.paint(part, material) for material, part in parts.items()])
        if len(surface.faces) > limits.MAX_TRIANGLES:
            raise limits.too_many_triangles(path)
        surface.notices = notices + converter.notices()
    return surface


def _check_requirements(document: Document) -> None:
    asset = document.json.get("asset", {})
    version, least = str(asset.get("version", "2.0")), str(asset.get("minVersion", "2.0"))
    if version.partition(".")[0] != "2" or least != "2.0":
        raise MeshError(f"{document.path} is glTF {version}. Export it as glTF 2.0.")
    if unknown := sorted(set(document.json.get("extensionsRequired", [])) - _UNDERSTOOD):
        raise MeshError(
            f"{document.path} requires {', '.join(unknown)}, which iebench cannot draw. Export it without that."
        )


def _parts_by_material(document: Document) -> tuple[dict[int | None, Primitive], list[str]]:
    scene = SceneGraph(document)
    drawn = []
    notices: list[str] = []
    triangles = vertices = 0
    for node in scene.drawn():
        for primitive in document.entry("meshes", document.entry("nodes", node)["mesh"])["primitives"]:
            if not has_triangles(primitive):
                if "POSITION" in primitive["attributes"]:
                    notices = ["Its points and lines are not drawn."]
                continue
            size, copies = stated_size(document, primitive), scene.copies(node)
            triangles, vertices = triangles + copies * size[0], vertices + copies * size[1]
            if triangles > limits.MAX_TRIANGLES or vertices > limits.MAX_VERTICES:
                raise limits.too_many_triangles(document.path)
            if copies and size[0]:
                drawn.append((node, primitive))
    parts = defaultdict(list)
    for node, primitive in drawn:
        material = primitive.get("material")
        if len((part := place(document, scene, node, primitive, uv_sets(document, material))).faces):
            parts[material].append(part)
    if not parts:
        raise no_faces(document.path)
    return {material: merged(each) for material, each in parts.items()}, notices
