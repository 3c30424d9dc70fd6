"""One rule a file. Each has `find(look)`, which yields findings, and is listed in explanation.py."""
