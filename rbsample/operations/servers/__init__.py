"""How full a server is. Each has one small reader, which `gauge` applies to a process."""
