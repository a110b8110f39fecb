"""Results as tables and plots: for the terminal, Markdown, LaTeX and HTML."""
