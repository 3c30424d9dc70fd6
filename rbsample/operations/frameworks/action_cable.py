"""What an Action Cable channel does for a client, as `ChatChannel#speak`."""

from typing import ClassVar

from rbsample.operations.recogniser import ByName, Copies, Description, Paths
from rbsample.ruby.paths import FIRST_ARGUMENT, SELF, local

_BASE = "ActionCable::Channel::Base"


class CableAction(ByName):
    """A client names the action, but only one that the channel has gets this far."""

    kind = "message"
    methods: tuple[str, ...] = (f"{_BASE}#dispatch_action",)
    action = ""
    identity: ClassVar[Paths] = {"subject": SELF.address(), "message": local("data").address()}
    details: ClassVar[Paths] = {"class": SELF.its_class().name(), "action": FIRST_ARGUMENT.text()}

    def describe(self, copies: Copies) -> Description | None:
        channel, action = copies["class"], self.action or copies["action"]
        return Description(f"{channel}#{action}" if channel and action else "")


class CableSubscription(CableAction):
    methods = (f"{_BASE}#subscribe_to_channel",)
    action = "subscribed"


class CableUnsubscription(CableAction):
    methods = (f"{_BASE}#unsubscribe_from_channel",)
    action = "unsubscribed"
