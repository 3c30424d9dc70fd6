"""Files that other tools read: collapsed stacks, pprof, callgrind, speedscope, Firefox and Chrome."""
