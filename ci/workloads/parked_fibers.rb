# COUNT requests that hang under Async, on sockets, queues and timers. With "busy", one more fiber computes
# all the time, and gives way every millisecond.
require "async"
require "socket"

def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)
def nested(depth, &block) = depth.zero? ? yield : nested(depth - 1, &block)

class App
  def call(env) = nested(40, &env["work"])
end

def get(path, &work) = App.new.call({ "REQUEST_METHOD" => "GET", "PATH_INFO" => path, "work" => work })

count, busy = ARGV
Process.setrlimit(:NOFILE, Process.getrlimit(:NOFILE).last)
server = TCPServer.new("127.0.0.1", 0)
peers = []
waits = [
  -> { TCPSocket.new("127.0.0.1", server.addr[1]).tap { peers << server.accept }.read(1) },
  -> { Queue.new.pop },
  -> { sleep 1000 },
]
$stdout.sync = true
Async do |task|
  Integer(count).times { |index| task.async { get("/hang", &waits[index % 3]) } }
  sleep 0.5
  puts "ready"
  get("/busy") { till = now + 0.001; nil while now < till; task.yield } while busy
end
