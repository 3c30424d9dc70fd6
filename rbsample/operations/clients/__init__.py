"""The recognisers that set the tags `query`, `call` and `transaction`. To add one, list it here."""

from rbsample.operations.clients.children import Open3, System
from rbsample.operations.clients.http import AsyncHttp, NetHttp, NetHttpConnect
from rbsample.operations.clients.lookups import Connecting, FastFallback, Lookup, Resolv
from rbsample.operations.clients.memcached import Dalli, DalliMulti
from rbsample.operations.clients.queries import PgQuery, PgStatement, Query
from rbsample.operations.clients.redis import RedisCommand, RedisPipeline
from rbsample.operations.clients.transactions import RecordTransaction, Transaction
from rbsample.operations.recogniser import Recogniser
from rbsample.privacy.paths import Knows


def clients(knows: Knows) -> tuple[Recogniser, ...]:
    databases = Query(), PgQuery(), PgStatement(), RecordTransaction(), Transaction()
    stores = RedisCommand(), RedisPipeline(), Dalli(), DalliMulti()
    of_hosts = NetHttp, NetHttpConnect, AsyncHttp, Lookup, Resolv, Connecting, FastFallback
    return *databases, *stores, *(each(knows) for each in of_hosts), System(), Open3()
