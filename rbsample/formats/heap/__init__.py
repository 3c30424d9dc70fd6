"""GC statistics, censuses and retainers as text, as JSON and as a flamegraph. It may import `profile`."""
