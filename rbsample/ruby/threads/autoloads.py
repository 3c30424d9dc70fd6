"""Whose autoload a thread waits for, in Ruby 2.6 to 3.1. Later ones wait for a Mutex.

The structs are private to variable.c, and these series no longer change. Each thread in rb_autoload_load has
an autoload_state on its C stack, and the constant's data points to that of the thread which loads the file.
"""

from collections.abc import Collection
from contextlib import suppress

from rbsample.ruby.objects.basic import read_words
from rbsample.ruby.threads.locks import thread_of
from rbsample.ruby.vm import Vm
from rbsample.target.memory import WORD, BadMemory

_SERIES = ("2.6", "2.7", "3.0", "3.1")
_SEARCHED_WORDS = 256  # of the C stack, from the tag that rb_ensure pushes for the wait
_THREAD, _NEXT = 2, 3  # words of an autoload_state, which begins with its autoload_const
_DATA = 3  # of an autoload_const
_STATE = 1  # of an autoload_data_i


def autoloader(vm: Vm, thread: int, threads: Collection[int]) -> int | None:
    """For a thread that is blocked. Raises BadMemory."""
    if not vm.layout.name.startswith(_SERIES):
        return None
    word, own_object = vm.memory.word, vm.word("thread.self", thread)
    tag = word(vm.word("thread.context", thread) + vm.layout.offset("context.top_frame") + WORD)
    words = read_words(vm.memory, tag, _SEARCHED_WORDS)
    for at in range(_SEARCHED_WORDS - _NEXT):
        with suppress(BadMemory):
            is_linked = words[at + _THREAD] == own_object and (
                word(words[at + _NEXT] + WORD) == tag + (at + _NEXT) * WORD
            )
            if is_linked:
                state = word(vm.objects.wrapped(word(words[at] + _DATA * WORD)) + _STATE * WORD)
                loader = thread_of(vm, word(state + _THREAD * WORD), threads)
                return None if loader == thread else loader
    return None
