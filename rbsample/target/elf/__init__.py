"""ELF binaries, on disk and as a process has loaded them."""
