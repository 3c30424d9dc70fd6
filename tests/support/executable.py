"""Reading the JSON of an executable that runs where the tests can't call the library."""

from rbsample.profile.frames import Frame, Kind
from tests.ruby.test_backtraces import as_ruby_prints


def backtraces_in(snapshot, names):
    """Of the threads with these names, as a Ruby before 3.4 prints them."""
    frames = {thread["name"]: thread["frames"][::-1] for thread in snapshot["threads"]}
    return {
        name: as_ruby_prints(
            [Frame(each["name"], each["path"], each["line"], Kind(each["kind"])) for each in frames[name]],
            qualifies=False,
        )
        for name in names
    }
