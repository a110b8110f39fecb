"""The pipeline of `iebench saliency`: pictures from a collection, a map for each, and four-channel samples."""
