"""What Ruby's memory looks like. Knows no process."""
