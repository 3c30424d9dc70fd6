"""Command lines and titles without their values."""

import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rbsample.privacy.command_line import shown_command

COMMANDS = {
    "": "",
    "ruby a.rb --password=pw postgres://u:pw@db/shop": "ruby a.rb --password=… …",
    "/usr/bin/ruby3.1 -W0 -I lib --yjit bin/import -v": "/usr/bin/ruby3.1 -W… -I … --yjit bin/import -v",
    "ruby -e 'login :pw' -e 'x' pw": "ruby -e … -e …",
    "ruby -ne 'print pw' pw": "ruby -e …",
    "ruby a.rb -ppw --token -pw --key pw.rb -- --pw": "ruby a.rb -p… --token … --key … -- …",
    "ruby bin/bundle exec puma -C config/puma.rb -p 80": "ruby bin/bundle exec puma -C config/puma.rb -p …",
    "ruby bin/rails runner 'User.find 7'": "ruby bin/rails runner …",
    "ruby bin/rake users:reset[jo,pw] EMAIL=jo pw": "ruby bin/rake users:reset[…] EMAIL=… …",
    "ruby bin/rspec spec/cart_spec.rb:4": "ruby bin/rspec spec/cart_spec.rb:4",
}
TITLES = [
    "puma 6.4.2 (tcp://0.0.0.0:3000,unix:///run/puma.sock) [shop]",
    "puma: cluster worker 0: 1234 [shop]",
    "unicorn worker[3] -c config/unicorn.rb",
    "sidekiq 7.3.0 shop [2 of 5 busy] stopping",
    "sidekiq 6.4.1  [0 of 8 busy]",
    "Passenger RubyApp: /srv/shop (production)",
    "delayed_job.0",
]
OTHER_TITLES = {
    "puma 6.4.2 (ssl://0.0.0.0:443?key_password=pw) [shop]": "puma 6.4.2 …",
    "unicorn master -E production --env=pw": "unicorn master -E … --env=…",
    "pitchfork worker[0] - processing: /reset/pw": "pitchfork worker[0] …",
    "importer: jo@example.com": "importer: …",
    "jo@example.com": "…",
    "postgres://u:pw@db/shop": "…",
    "/app/bin/sidekiq -q mail --url redis://:pw@cache": "/app/bin/sidekiq -q … --url …",
}


@pytest.mark.parametrize(("command", "expected"), COMMANDS.items())
def test_the_program_the_script_and_the_names_of_flags_stay(command, expected):
    words = shlex.split(command)
    assert (shown_command(words), shown_command(words, show_secrets=True)) == (expected, " ".join(words))


@pytest.mark.parametrize(("title", "expected"), [*zip(TITLES, TITLES, strict=True), *OTHER_TITLES.items()])
def test_titles(title, expected):
    assert shown_command([title]) == shown_command(title.split(" ")) == expected


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(["-v", "--url", "--url=zz", "-pzz", "zz", "A=zz", "--", "x://u:zz@h/a.rb"])))
def test_no_value_survives(arguments):
    for start in (["ruby", "a.rb"], ["ruby", "-e", "zz"], ["unicorn", "master"], ["rails", "runner"]):
        assert "zz" not in shown_command(start + arguments)
