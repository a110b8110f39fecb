"""The command line, and the pipelines behind it. Nothing here is a Python interface."""
