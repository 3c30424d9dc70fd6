"""Frames, samples, the recording file, filters and diffs. Knows no process."""
