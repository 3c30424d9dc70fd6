"""The tag `call` under Async 2, where the caller is a parked fiber."""

from tests.operations.test_recording import assert_holds_no_secret, record_command, seconds_by
from tests.support.stacks import Stack

SOURCE = """
require "async"
require "async/http"
server = TCPServer.new("127.0.0.1", 0)
Thread.new { it = server.accept; it.recv(999); sleep 1; it << "HTTP/1.1 204 OK\\r\\n\\r\\n"; sleep }
Async do
  client = Async::HTTP::Client.new(Async::HTTP::Endpoint.parse("http://localhost:#{server.addr[1]}"))
  client.put("/planted?key=planted").finish
  client.close
end
"""


def test_a_request_of_async_http(tmp_path):
    (tmp_path / "client.rb").write_text(SOURCE)
    profile = record_command(tmp_path, *Stack("sid").command("ruby", "client.rb"))
    assert seconds_by(profile, "call")["HTTP PUT localhost",] > 0.7
    assert_holds_no_secret(tmp_path / "run.raw")
