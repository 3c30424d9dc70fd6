"""Finds the Ruby VM in a process or a core file. `discovery.attach` is the way in.

It takes these steps: list the binaries that may hold a Ruby (`candidates`) and the layouts to try on each
(`layouts`); find the VM and the ID table (`globals`, `data_scan`); correct the offsets that differ between
builds (`calibration`); find the GC's state (`collector`); read things that every Ruby has (`validation`).
`partial` does without fields that a new Ruby lacks. `refusals` says why attaching failed, and `description`
writes the output of `rbsample inspect`.

It may import the rest of `rbsample.ruby`, `rbsample.target` and `rubystructs`.
"""
