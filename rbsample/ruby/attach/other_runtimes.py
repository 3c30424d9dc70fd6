"""Rubies that can't be profiled, recognised so that the refusal can name them."""

import posixpath

from rbsample.errors import AttachError
from rbsample.target.base import Target

_JAVA_TOOLS = "Its stacks are the JVM's: use async-profiler or Java Flight Recorder."


def refuse_other_runtimes(target: Target) -> None:
    """Raises AttachError for 32-bit Ruby, JRuby and TruffleRuby, and returns for all else."""
    files = {posixpath.basename(mapping.path) for mapping in target.mappings()}
    arguments = " ".join(target.command_line()).lower()
    is_java = "libjvm.so" in files
    refusal = f"Process {target.pid} runs {{}}, and rbsample reads only 64-bit CRuby (MRI)."
    if (
        "librubyvm.so" in files
        or any(name.startswith(("truffleruby", "libtruffleruby")) for name in files)
        or (is_java and "truffleruby" in arguments)
    ):
        raise AttachError(refusal.format("TruffleRuby"), "Use its own profiler: `ruby --cpusampler`.")
    if is_java and ("jruby" in arguments or any(name.startswith(("jruby", "libjffi")) for name in files)):
        raise AttachError(refusal.format("JRuby"), _JAVA_TOOLS)
    for binary in target.binaries():
        if binary.word_size == 4 and (binary.symbol("ruby_version") or "libruby" in binary.path):
            raise AttachError(
                refusal.format(f"a 32-bit Ruby ({binary.machine})"), "Use a 64-bit build of Ruby."
            )
