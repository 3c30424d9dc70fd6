import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support.extension import build_extension


@pytest.fixture(scope="session")
def extension():
    """Gives the command that runs a Ruby with the test extension loaded. Any user may read the files."""
    root = Path(tempfile.mkdtemp(prefix="rbsample-"))
    root.chmod(0o755)
    built = {}

    def command(ruby):
        if ruby.name not in built:
            (root / ruby.name).mkdir()
            built[ruby.name] = [ruby.path, *build_extension(ruby, root / ruby.name)]
        return built[ruby.name]

    yield command
    shutil.rmtree(root)
