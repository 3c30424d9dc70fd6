"""One recogniser a framework. To add one, write its file and list it here."""

from rbsample.operations.frameworks.active_job import ActiveJob
from rbsample.operations.frameworks.grape import Grape
from rbsample.operations.frameworks.hanami import Hanami
from rbsample.operations.frameworks.minitest import Minitest
from rbsample.operations.frameworks.rack import Rack
from rbsample.operations.frameworks.rails import Rails
from rbsample.operations.frameworks.rake import Rake
from rbsample.operations.frameworks.rspec import RSpec
from rbsample.operations.frameworks.sidekiq import Sidekiq
from rbsample.operations.frameworks.sinatra import Sinatra
from rbsample.operations.queries import Query
from rbsample.operations.recogniser import Recogniser
from rbsample.operations.requests import Namer


def recognisers(namer: Namer) -> tuple[Recogniser, ...]:
    """The first that watches a method gets its calls."""
    routers = Rails(namer), Sinatra(namer), Grape(namer), Hanami(namer)
    return *routers, Rack(namer), Sidekiq(), ActiveJob(), RSpec(), Minitest(), Rake(), Query()
