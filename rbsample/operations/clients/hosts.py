"""What the calls that are named after a host have in common."""

from rbsample.operations.recogniser import ByName, Description
from rbsample.privacy.hosts import is_internal, shown_host
from rbsample.privacy.paths import Knows
from rbsample.profile.operations import CALL_TAG


class CallToHost(ByName):
    kind = CALL_TAG

    def __init__(self, knows: Knows) -> None:
        super().__init__()
        self._knows = knows

    def named(self, what: str, host: str | None) -> Description:
        """Internal hosts are counted apart, so that a flood of webhooks does not crowd them out."""
        shown = shown_host(host or "", self._knows)
        others = "(other internal hosts)" if is_internal(shown) else "(other hosts)"
        return Description(f"{what} {shown}".rstrip(), fallback=f"{what} {others}")
