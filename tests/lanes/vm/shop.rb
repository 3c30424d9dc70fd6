# A request that waits on a socket, a thread that waits for its lock, and objects that a constant keeps.
require "rack"
require "socket"

class Order; end
ORDERS = Array.new(12_345) { Order.new }
LOCK = Mutex.new
server = TCPServer.new("127.0.0.1", 0)

class Shop
  def initialize(port) = @port = port
  def call(env) = LOCK.synchronize { TCPSocket.new("127.0.0.1", @port).read }
end

env = Rack::MockRequest.env_for("/orders/17")
request = Thread.new { Shop.new(server.addr[1]).call(env) }.tap { _1.name = "request" }
peer = server.accept
waiter = Thread.new { LOCK.lock }.tap { _1.name = "waiter" }
sleep 0.1 until request.stop? && waiter.stop?
GC.start
GC.disable
$stdout.syswrite "#{server.addr[1]} #{GC.count} #{request.native_thread_id}\n"
$stdin.read
peer.close
