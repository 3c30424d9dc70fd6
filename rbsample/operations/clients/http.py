"""Outbound HTTP, by method and host. The path, the headers and the body are never read."""

from typing import ClassVar

from rbsample.operations.clients.hosts import CallToHost
from rbsample.operations.recogniser import Copies, Description, Paths
from rbsample.operations.requests import shown_method
from rbsample.ruby.paths import FIRST_ARGUMENT, SELF


class NetHttp(CallToHost):
    """Faraday, HTTParty, RestClient, open-uri and the AWS SDK go through it."""

    methods: tuple[str, ...] = ("Net::HTTP#request",)
    identity: ClassVar[Paths] = {
        "subject": SELF.address(),
        "host": SELF.variable("@address").text(),
        "method": FIRST_ARGUMENT.variable("@method").text(),
    }

    def describe(self, copies: Copies) -> Description | None:
        return self.named(f"HTTP {shown_method(copies['method'] or '')}", copies["host"])


class NetHttpConnect(CallToHost):
    """`Net::HTTP.start` connects, and shakes hands for TLS, before there is a request."""

    methods = ("Net::HTTP#connect",)
    yields_to_outer = True
    identity: ClassVar[Paths] = {"subject": SELF.address(), "host": SELF.variable("@address").text()}

    def describe(self, copies: Copies) -> Description | None:
        return self.named("HTTP connect", copies["host"])


class AsyncHttp(NetHttp):
    methods = ("Async::HTTP::Client#call",)
    identity: ClassVar[Paths] = {**NetHttp.identity, "host": SELF.variable("@authority").text()}
