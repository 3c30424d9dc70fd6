"""Says what is wrong in a profile. Knows no process and no format.

finding.py is what comes out, look.py and suspects.py are what the rules share, rules/ has one rule a file,
and explanation.py runs them and puts their findings in order.
"""
