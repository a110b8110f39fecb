"""Results as tables and plots in Markdown, LaTeX, HTML and CSV, and a dataset as a gallery."""
