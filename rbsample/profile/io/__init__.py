"""Reads and writes our recordings, and reads other profilers' files."""
