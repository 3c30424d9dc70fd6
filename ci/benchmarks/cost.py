"""The sampler's CPU for each sample, beside rbspy's"""

from ci.benchmarks.harness import figure, measure, scratch, workload
from ci.benchmarks.programs import collapsed_counts, debian_program, record_command
from ci.benchmarks.recordings import RBSPY_RUBY

SHORT, LONG = 1, 9


def per_sample(profiler, pid, rate):
    """Microseconds of CPU, samples a second, and peak memory. A short run is subtracted as start-up."""
    runs = []
    for seconds in (SHORT, LONG):
        with scratch() as folder:
            cost = measure(*record_command(profiler, pid, folder, "--rate", rate, "--duration", seconds))
            runs.append((cost, collapsed_counts(folder).total()))
    (short, few), (long, many) = runs
    return (long.cpu_seconds - short.cpu_seconds) / (many - few) * 1e6, many / LONG, long.peak_mb


def compare(name, pid, ratio):
    theirs, _, their_memory = per_sample("rbspy", pid, 99)
    figure(f"{name}: rbspy, CPU per sample", theirs, "µs")
    figure(f"{name}: rbspy, peak memory", their_memory, "MB")
    for rate in (99, 1000):
        ours, achieved, memory = per_sample("rbsample", pid, rate)
        figure(f"{name} at {rate} Hz: CPU per sample", ours, "µs")
        figure(f"{name} at {rate} Hz: times cheaper than rbspy", theirs / ours, at_least=ratio)
        figure(f"{name} at {rate} Hz: ticks taken", 100 * achieved / rate, "%", at_least=97)
        figure(f"{name} at {rate} Hz: peak memory", memory, "MB", at_most=80)


def run():
    with workload("deep.rb", ruby=RBSPY_RUBY) as program:
        compare("deep.rb", program.pid, 30)
    for name, script in (("rubocop", "lint"), ("asciidoctor", "convert")):
        with debian_program(script) as program:
            compare(name, program.pid, 10)
