"""Where results go: files, rotation and uploads."""
