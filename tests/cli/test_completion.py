"""The scripts of --completion, in real shells."""

import pytest

from tests.support.terminal import terminal  # noqa: F401
from tests.support.tools import rbsample, tool

SETUP = {
    "bash": "source ./_rbsample",
    "zsh": "fpath+=$PWD; autoload compinit; compinit -u -D",
}


@pytest.mark.parametrize("shell", SETUP)
def test_tab_completes_subcommands_flags_values_and_files(terminal, tmp_path, shell):  # noqa: F811
    (tmp_path / "_rbsample").write_text(rbsample("--completion", shell).stdout)
    (tmp_path / "checkout.raw").touch()
    if shell == "zsh":
        terminal.type(f"PS1='zsh> ' exec {tool('zsh')} -f")
        terminal.expect("^zsh>")
    terminal.type(f"{SETUP[shell]}; echo loaded")
    terminal.expect("^loaded")
    for typed, completed in [
        ("rbsample rep", "rbsample report"),
        ("--app-o", "report --app-only"),
        ("-f speeds", "-f speedscope"),
        ("--mode wa", "--mode wall"),
        ("-i check", "-i checkout.raw"),
    ]:
        terminal.tmux("send-keys", "-l", "--", f"{typed}\t")
        terminal.expect(completed)
