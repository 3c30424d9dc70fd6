"""`rbsample agent` on a Host, and what it leaves."""

import json
import re
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from rbsample.errors import RecordingError
from rbsample.profile.io.loading import load
from tests.support.recording import until
from tests.support.tools import RBSAMPLE


class Agent:
    def __init__(self, host, *flags, folder=None, **options):
        self.folder, self._log = folder or host.folder / "agent", host.folder / "agent.log"
        # In a session of its own it has its own share of the CPUs, as a service has.
        with open(self._log, "w") as log:
            self.guest = host.start(
                *RBSAMPLE,
                "agent",
                "--dir",
                self.folder,
                *flags,
                stderr=log,
                start_new_session=True,
                **options,
            )
        self.stop = self.guest.stop
        self.await_message("Recording")

    @property
    def messages(self):
        return self._log.read_text()

    def until(self, condition):
        def check():
            assert self.guest.process.poll() is None, self.messages
            return condition()

        try:
            return until(check, timeout=90, pause=0.1)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.messages}") from None

    def await_message(self, pattern):
        return self.until(lambda: re.search(pattern, self.messages))

    def await_pids(self, *pids):
        self.until(lambda: set(pids) <= {each.pid for each in self.processes()})

    def processes(self):
        try:
            return list(load([self.folder]).processes.values())
        except RecordingError:
            return []

    def periods(self):
        return sorted((self.folder / "periods").glob("*Z*.raw"))

    def incidents(self):
        """Each one's summary, with its `folder`."""
        paths = sorted(self.folder.glob("incidents/2*/incident.json"))
        return [{**json.loads(path.read_text()), "folder": path.parent} for path in paths]

    def await_incident(self, pid):
        return self.until(lambda: next((each for each in self.incidents() if each["pid"] == pid), None))

    @property
    def url(self):
        return self.await_message(r"metrics at (\S+)")[1]

    def exposition(self):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.url) as answer:
            return answer.read().decode()

    def metrics(self):
        """By name, without `rbsample_`, and then the values of the labels in the order of their names."""
        samples = (
            it for family in text_string_to_metric_families(self.exposition()) for it in family.samples
        )
        return {
            " ".join(
                [it.name.removeprefix("rbsample_"), *(value for _, value in sorted(it.labels.items()))]
            ): it.value
            for it in samples
        }
