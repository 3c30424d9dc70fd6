import random
import string

import pytest

from rbsample.privacy.hosts import shown_host
from rbsample.privacy.programs import program_of
from rbsample.privacy.shapes import is_phrase


@pytest.mark.parametrize(
    ("host", "shown"),
    [
        ("Billing.Internal.:8080", "billing.internal"),
        ("redis", "redis"),
        ("web-7d9f8b6c4x.shop.svc.cluster.local", "*.shop.svc.cluster.local"),
        ("api.stripe.com", "api.stripe.com"),
        ("search.example.com", "search.example.com"),
        ("acme.eu.myshopify.com", "*.myshopify.com"),
        ("jo.example.co.uk", "*.example.co.uk"),
        ("10.0.0.5:80", "10.0.0.5"),
        ("[fd00::1]:443", "fd00::1"),
        ("fe80::1%secret", "fe80::1"),
        ("jo:secret@example.com", ""),
        ("example.com/secret", ""),
        ("https://example.com", ""),
        ("example.com\nsecret", ""),
        ("a" * 300, ""),
        (".", ""),
        ("", ""),
    ],
)
def test_hosts(host, shown):
    assert shown_host(host, {"search"}.__contains__) == shown


@pytest.mark.parametrize(
    ("command", "program"),
    [
        ("pg_dump shop", "pg_dump"),
        ("  /usr/bin/python3.11 secret.py", "python3.11"),
        ("./bin/run.sh>log", "run.sh"),
        ("""A=secret B='x y' C="x y" exec psql""", "psql"),
        ("A=$(cat secret file) psql", ""),
        ("A=x\\ secret psql", ""),
        ("A=secret", ""),
        ("/tmp/a8F3kQ9zX", ""),
        ("A=x " * 300, ""),
        ("", ""),
    ],
)
def test_programs(command, program):
    assert program_of(command) == program


def test_names_are_phrases_and_tokens_are_not():
    assert all(map(is_phrase, ("GetUserByID", "cart_v2", "IntrospectionQuery", "useAPostQuery", "Me")))
    assert not any(map(is_phrase, ("", "jo@example.com", "Order12345", "a" * 200)))
    chance = random.Random(1)
    for letters in (string.ascii_letters + string.digits, "0123456789abcdef"):
        assert sum(is_phrase("".join(chance.choices(letters, k=32))) for _ in range(1000)) < 3
