"""The full-screen view.

`history` keeps the samples, `figures` and `states` sum those that are chosen, and `app` maps keys to choices.
`header`, `help` and the subclasses of `view.View` draw the parts of the screen, which `loop` keeps current.
"""
