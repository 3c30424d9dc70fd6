"""Ruby in programs of any shape and name."""

import pytest

from rbsample.operations.details import Details
from rbsample.sampling.snapshots.process import snapshot_process
from tests.support.parked import read_parked
from tests.support.rubies import find_ruby
from tests.support.situations import Copy, evaluate, library_of, park, run

EMBED = """
void ruby_sysinit(int *, char ***), ruby_init_stack(void *), ruby_init(void), *ruby_options(int, char **);
int ruby_run_node(void *);
extern const char ruby_version[];

int main(int argc, char **argv) {
    volatile long stack = ruby_version[0];  /* a linker may answer this with a copy in the executable */
    ruby_sysinit(&argc, &argv);
    ruby_init_stack((void *)&stack);
    ruby_init();
    return ruby_run_node(ruby_options(argc, argv));
}
"""

LOAD_PLUGIN = """
#include <dlfcn.h>

int main(int argc, char **argv) {
    int (*run)(int, char **) = dlsym(dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL), "main");
    return run(argc - 1, argv + 1);
}
"""


def build(path, source, *flags):
    run("gcc", "-o", path, "-xc", "-", "-xnone", *flags, input=source)
    return path


def link_to(ruby):
    library = library_of(ruby)
    return [library, f"-Wl,-rpath,{library.parent}", "-Wl,--allow-shlib-undefined"]


@pytest.mark.parametrize("exports", [["-rdynamic"], []], ids=["exporting", "exporting nothing"])
@pytest.mark.parametrize("strip", [[], ["-s"]], ids=["symbols", "stripped"])
@pytest.mark.parametrize("kind", ["-pie", "-no-pie"])
def test_linked_statically(start, tmp_path, kind, strip, exports):
    folder = library_of(find_ruby("2.3.3")).parent
    libraries = [folder / "libruby-static.a", folder / "libgmp.so", f"-Wl,-rpath,{folder}", "-lm", "-lcrypt"]
    program = build(tmp_path / "app", EMBED, kind, *strip, *exports, *libraries)
    findings = read_parked(park(start, program).pid)
    assert (findings.version, findings.binary.path) == ("2.3.3", str(program))


@pytest.mark.parametrize("kind", ["-pie", "-no-pie"])
def test_embedded(start, ruby, tmp_path, kind):
    program = build(tmp_path / "editor", EMBED, kind, "-s", *link_to(ruby))
    assert "libruby" in read_parked(park(start, program).pid).binary.path


def test_loaded_by_a_plugin(start, ruby, tmp_path):
    plugin = build(tmp_path / "plugin.so", EMBED, "-shared", "-fPIC", *link_to(ruby))
    read_parked(park(start, build(tmp_path / "server", LOAD_PLUGIN), plugin).pid)


def test_under_other_names(start, ruby, tmp_path):
    copy = Copy(ruby, tmp_path).strip()
    copy.executable = copy.executable.rename(tmp_path / "bin" / "my app")
    renamed = copy.library.rename(tmp_path / "lib" / "engine \udce9\n.bin")
    copy.library.symlink_to(renamed)
    assert read_parked(park(start, *copy.command).pid).binary.path == str(renamed)


def test_started_through_the_loader(start, ruby):
    loader = run("readelf", "--string-dump=.interp", ruby.path).split()[-1]
    read_parked(park(start, loader, ruby.path).pid)


def test_a_changed_title(start, ruby):
    program = park(start, ruby.path)
    evaluate(program, r'$0 = "sidekiq \e[2J [0 of 5 busy]"; File.write("/proc/self/comm", "a) b (c")')
    read_parked(program.pid)
    assert snapshot_process(program.pid).command == "sidekiq …"
    whole = snapshot_process(program.pid, details=Details(show_secrets=True))
    assert whole.command == r"sidekiq \e[2J [0 of 5 busy]"
