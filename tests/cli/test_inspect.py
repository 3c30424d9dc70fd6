from tests.support.parked import read_parked
from tests.support.rubies import find_ruby
from tests.support.situations import Copy, build_id_of, gcore, park
from tests.support.tools import rbsample


def rows(output):
    return [(line[:12].strip(), line[12:]) for line in output.splitlines() if line]


def test_it_says_what_was_found_and_how(start, tmp_path):
    copy = Copy(find_ruby("2.3.3"), tmp_path / "red \x1b[31m").strip()
    pid = park(start, *copy.command).pid
    findings = read_parked(pid)
    for source in (["-p", pid], ["--core", gcore(pid, tmp_path / "core")]):
        done = rbsample("inspect", *source)
        assert (done.returncode, done.stderr) == (0, "")
        said = dict(rows(done.stdout))
        assert said["version"] == "2.3.3, from ruby_version in .dynsym"
        assert said["binary"].startswith(str(copy.library).replace("\x1b", r"\e"))
        assert said["build id"] == build_id_of(copy.library)
        assert said["layout"] == "2.3 (built in)"
        assert said["VM pointer"].startswith(f"{findings.vm_variable:#x}, by a scan")
        assert said["ID table"].startswith(f"{findings.id_variable:#x}, by a scan")
        checks = [text.partition(": ")[0] for label, text in rows(done.stdout) if label == "ok"]
        assert checks == [check.name for check in findings.checks]
        assert "\x1b" not in done.stdout


def test_a_refusal_lists_the_checks_up_to_the_one_that_failed(start):
    done = rbsample("inspect", "-p", park(start, find_ruby("3.3.6").path).pid, "--force-version", "3.1.2")
    assert done.returncode == 1
    said = rows(done.stdout)
    assert ("layout", "3.1 (built in): refused") in said
    assert [label for label, _ in said[-2:]] == ["ok", "FAILED"]
    assert said[-1][1] in done.stderr


def test_a_command(ruby):
    done = rbsample("inspect", "--", "sh", "-c", 'sleep 0.6; exec "$0" -e "sleep 1; exit 3"', ruby.path)
    assert done.returncode == 3
    assert dict(rows(done.stdout))["version"].startswith(ruby.version)


def test_a_command_that_is_never_ruby():
    done = rbsample("inspect", "--", "sleep", "0.5")
    assert (done.returncode, done.stdout) == (1, "")
    assert "exited" in done.stderr
