"""Reports that people read as text: the summary, operations, Markdown and the comparison of two profiles."""
