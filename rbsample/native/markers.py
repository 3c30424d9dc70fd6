"""The frames that stand where native frames are missing. docs/native.md explains each to users."""

from rbsample.profile.frames import Frame, Kind

NOT_VERIFIED = Frame("(native frames not verified)", kind=Kind.MARKER)
CUT = Frame("(native frames cut)", kind=Kind.MARKER)
NOT_CAPTURED = Frame("(native frames not captured)", kind=Kind.MARKER)
IN_KERNEL = Frame("(in the kernel)", kind=Kind.MARKER)
