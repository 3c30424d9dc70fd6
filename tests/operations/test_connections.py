"""Queries, ports and transactions of real drivers, against what the database says of its clients."""

import json

import pytest

import rbsample as api
from tests.operations.support import PLANTED, snapshot, threads_once
from tests.operations.test_calls import named, recorded

# Each thread asks PostgreSQL or its socket for its port, and then waits in a query or a transaction.
PRELUDE = """
require "json"
require "socket"
URL, POSTGRES = ARGV[0], ARGV[0].start_with?("postgres")
def port_of(driver)
  return driver.exec("SELECT inet_client_port()").getvalue(0, 0) if POSTGRES
  Socket.for_fd(driver.socket).tap { _1.autoclose = false }.local_address.ip_port
end
SLOW = "SELECT #{POSTGRES ? "pg_sleep" : "sleep"}(100), 'planted'"
$ports, Thread.abort_on_exception = Queue.new, true
def client(name) = Thread.new { yield ->(port) { $ports << [Thread.current.name = name, Integer(port)] } }
"""
CLIENTS = """
require "active_record"
require "sequel"
ActiveRecord::Base.establish_connection(URL)
def record = ActiveRecord::Base.connection
def port = record.execute("SELECT 1").then { port_of(record.raw_connection) }
record.execute("SELECT 1")
DB = Sequel.connect(URL)
def driver = POSTGRES ? PG.connect(URL) :
  Mysql2::Client.new(host: "127.0.0.1", port: URI(URL).port, username: "test")
threads = [
  client("record") { |tell| tell.(port); record.execute(SLOW) },
  client("record in") { |tell| record.transaction { tell.(port); record.execute(SLOW) } },
  client("record holds") { |tell| record.transaction { tell.(port); sleep } },
  client("record not begun") { |tell| record.transaction { tell.(0); sleep } },
  client("sequel") { |tell| DB.synchronize { tell.(port_of(_1)); DB.run(SLOW) } },
  client("sequel holds") { |tell| DB.transaction { tell.(port_of(_1)); sleep } },
  client("direct") { |tell| it = driver; tell.(port_of(it)); it.query(*[SLOW]) },
]
if POSTGRES
  threads.push(
    client("pg holds") { |tell| driver.transaction { |pg| tell.(port_of(pg)); sleep } },
    client("pg parameters") { |tell| tell.(0); driver.exec_params("SELECT pg_sleep($1)", [100]) },
    client("pg prepared") { |tell| tell.(0); driver.tap { _1.prepare("slow", SLOW) }.exec_prepared("slow") },
  )
end
puts threads.map { $ports.pop }.to_h.to_json
$stdout.flush
$stdin.read
exit!
"""


@pytest.mark.parametrize("database", ["postgres", "mariadb"])
def test_the_port_is_the_one_that_the_database_sees(request, database, start, stack, tmp_path):
    server = request.getfixturevalue(database)
    url = server if database == "mariadb" else f"postgres://test@127.0.0.1:{server.port}/postgres"
    (tmp_path / "clients.rb").write_text(PRELUDE + CLIENTS)
    program = start(*stack.command("ruby", tmp_path / "clients.rb", url))
    ports = json.loads(program.line())
    slow = f"SELECT {'pg_' * (database == 'postgres')}sleep(?), ?"
    queries = dict.fromkeys(("record", "record in", "sequel", "direct"), slow)
    is_open = {"record": False, "record in": True, "record holds": True}
    is_open |= {"sequel": False, "sequel holds": True, "direct": None}
    if database == "postgres":
        queries |= {"pg parameters": "SELECT pg_sleep(?)", "pg prepared": "EXECUTE slow"}
        is_open["pg holds"] = True
    threads = threads_once(program.pid, lambda it: named(it, "query") == queries)
    found = {
        name: each for name, each in named(threads, "connections").items() if ports[name] or "not" in name
    }
    assert found == {
        name: [{"local_port": ports[name], "in_transaction": it}] for name, it in is_open.items()
    }

    text = snapshot(program.pid)
    assert f"\n  > connection from port {ports['record holds']}, in a transaction\n" in text
    assert f"\n  > connection from port {ports['record']}\n" in text
    assert PLANTED not in text
    (holder,) = (it for it in api.snapshot(program.pid) if it.name == "sequel holds")
    assert (holder.in_transaction, holder.local_ports) == (True, (ports["sequel holds"],))

    raw = tmp_path / "clients.raw"
    assert recorded(program.pid, raw, "query") == queries
    assert recorded(program.pid, raw, "transaction") == {name: "open" for name, it in is_open.items() if it}
