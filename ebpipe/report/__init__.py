"""The HTML report, and the same words and figures for a notebook."""
