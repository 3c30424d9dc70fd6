"""Name lookups, by the name."""

from typing import ClassVar

from rbsample.operations.clients.hosts import CallToHost
from rbsample.operations.recogniser import Copies, Description, Paths
from rbsample.privacy.hosts import address_of
from rbsample.ruby.paths import FIRST_ARGUMENT, SELF, argument

NAME_LOOKUP = "name lookup"


class Lookup(CallToHost):
    methods: tuple[str, ...] = (
        *(f"Addrinfo.{name}" for name in ("getaddrinfo", "ip", "tcp", "udp")),
        "Socket.getaddrinfo",
        "Socket.gethostbyname",
        "IPSocket.getaddress",
    )
    identity: ClassVar[Paths] = {
        "subject": SELF.address(),
        "host": argument(0).text(),
        "splat": argument(0).item(0).text(),
    }

    def describe(self, copies: Copies) -> Description | None:
        host = copies["host"] or copies.get("given_to_new") or copies.get("splat")
        return self.named(NAME_LOOKUP, host) if host and not address_of(host) else None


class Resolv(Lookup):
    """Which a fiber scheduler uses too."""

    methods = ("Resolv#each_address", "Resolv::DNS#each_resource")
    identity: ClassVar[Paths] = {"subject": SELF.address(), "host": FIRST_ARGUMENT.text()}


class Connecting(Lookup):
    """These look a name up and then connect, with no frame for either. Activity tells which by the wait."""

    methods: tuple[str, ...] = ("TCPSocket#initialize",)
    identity: ClassVar[Paths] = {
        **Lookup.identity,
        "given_to_new": argument(0, callers=1).text(),
        "splat": argument(0, callers=1).item(0).text(),
    }


class FastFallback(Connecting):
    """From Ruby 3.4, `Socket.tcp` waits here for threads that do the lookups."""

    methods = ("Socket.tcp_with_fast_fallback",)
    identity: ClassVar[Paths] = Resolv.identity
