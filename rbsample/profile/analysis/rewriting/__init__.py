"""Reshapes stacks: `folding` for --hide and --app-only, `blame` for --blame, and `allocations`."""
