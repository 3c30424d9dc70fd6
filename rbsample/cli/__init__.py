"""One subcommand a file. Parses, wires and prints."""
