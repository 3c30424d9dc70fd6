"""What a terminal shows: the live summary and top."""
