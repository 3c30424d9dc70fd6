"""One recogniser a framework. To add one, write its file and list it here."""

from rbsample.operations.frameworks.active_job import ActiveJob
from rbsample.operations.frameworks.minitest import Minitest
from rbsample.operations.frameworks.rack import Rack
from rbsample.operations.frameworks.rake import Rake
from rbsample.operations.frameworks.rspec import RSpec
from rbsample.operations.frameworks.sidekiq import Sidekiq
from rbsample.operations.recogniser import Recogniser
from rbsample.privacy.paths import Knows


def recognisers(knows: Knows, show_secrets: bool) -> tuple[Recogniser, ...]:
    return Rack(knows, show_secrets), Sidekiq(), ActiveJob(), RSpec(), Minitest(), Rake()
