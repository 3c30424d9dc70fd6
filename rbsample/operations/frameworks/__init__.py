"""One recogniser a framework. To add one, write its file and list it here."""

from rbsample.operations.frameworks.action_cable import CableAction, CableSubscription, CableUnsubscription
from rbsample.operations.frameworks.active_job import ActiveJob
from rbsample.operations.frameworks.delayed_job import DelayedJob
from rbsample.operations.frameworks.grape import Grape
from rbsample.operations.frameworks.graphql import GraphQL
from rbsample.operations.frameworks.grpc import Grpc
from rbsample.operations.frameworks.hanami import Hanami
from rbsample.operations.frameworks.karafka import Karafka
from rbsample.operations.frameworks.minitest import Minitest
from rbsample.operations.frameworks.rack import Rack
from rbsample.operations.frameworks.rails import Rails
from rbsample.operations.frameworks.rake import Rake
from rbsample.operations.frameworks.resque import Resque
from rbsample.operations.frameworks.rspec import AfterContext, BeforeContext, RSpec, SuiteHooks
from rbsample.operations.frameworks.shoryuken import Shoryuken
from rbsample.operations.frameworks.sidekiq import Sidekiq
from rbsample.operations.frameworks.sinatra import Sinatra
from rbsample.operations.frameworks.streams import PumaStream, UnicornStream
from rbsample.operations.recogniser import Recogniser
from rbsample.operations.requests import Namer


def recognisers(namer: Namer) -> tuple[Recogniser, ...]:
    """The first that watches a method gets its calls."""
    routers = Rails(namer), Sinatra(namer), Grape(namer), Hanami(namer)
    rack = Rack(namer), PumaStream(namer), UnicornStream(namer)
    requests = GraphQL(), Grpc(), CableAction(), CableSubscription(), CableUnsubscription()
    jobs = Sidekiq(), ActiveJob(), DelayedJob(), Resque(), Shoryuken(), Karafka()
    tests = RSpec(), BeforeContext(), AfterContext(), SuiteHooks(), Minitest()
    return *routers, *rack, *requests, *jobs, *tests, Rake()
