"""The VM's circular, doubly linked lists."""

from rbsample.ruby.objects.basic import read_words
from rbsample.target.memory import BadMemory, Memory

MAX_THREADS = 50_000


def list_nodes(memory: Memory, head: int) -> list[int]:
    """The address of each node but the head. BadMemory unless the list closes on itself, both ways."""
    nodes: list[int] = []
    previous, node = head, memory.word(head)
    while len(nodes) <= MAX_THREADS:
        following, back = read_words(memory, node, 2)
        if back != previous:
            break
        if node == head:
            return nodes
        nodes.append(node)
        previous, node = node, following
    raise BadMemory("a list that does not close")
