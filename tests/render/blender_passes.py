"""Runs in Blender in place of the engine's script, and saves Cycles' own depth and normal passes of each view."""

import os
import runpy
from array import array

import bpy

script = runpy.run_path(os.environ["ENGINE_SCRIPT"])["serve"].__globals__
scene, folder, assign, render_to = (script[name] for name in ["SCENE", "FOLDER", "assign", "render_to"])


def render_with_passes(file):
    assign(scene.cycles, samples=1, pixel_filter_type="GAUSSIAN", filter_width=0.01, use_denoising=False)
    assign(bpy.context.view_layer, use_pass_z=True, use_pass_normal=True)
    tree = assign(scene, use_nodes=True).node_tree
    if "passes" not in tree.nodes:
        output = assign(tree.nodes.new("CompositorNodeOutputFile"), name="passes", base_path=folder)
        assign(output.format, file_format="OPEN_EXR", color_depth="32")
        for name in ["Depth", "Normal"]:
            tree.links.new(tree.nodes["Render Layers"].outputs[name], output.file_slots.new(name))
    render_to(file)
    for name in ["Depth", "Normal"]:
        image = bpy.data.images.load(os.path.join(folder, f"{name}0001.exr"))
        with open(os.path.join(folder, name), "wb") as out:
            array("f", image.pixels[:]).tofile(out)
        bpy.data.images.remove(image)


script["render_to"] = render_with_passes
script["serve"]()
