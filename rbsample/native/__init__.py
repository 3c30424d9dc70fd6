"""C stacks: capture, unwinding, symbols, and merging with Ruby frames."""
