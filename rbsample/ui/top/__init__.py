"""`rbsample top`: the full-screen view of a process or a recording."""
