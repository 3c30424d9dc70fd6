"""The formats that are opened in a browser: SVG flamegraphs and the HTML report.

`flamegraph`, `diff_flamegraph` and `size_flamegraph` decide what the boxes say, and `svg` draws them.
`html` writes the report, with the profile as `html_data` packs it. `flame/` holds the flamegraph viewer,
which the SVG and the report share, and `report/` the rest of the page. It may import only `profile`.
"""
