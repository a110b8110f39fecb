"""Depth, normals and pose: exact geometry at the pixels' centres, from the scene's description and for any engine."""
