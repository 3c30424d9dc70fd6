# Requests under Async, each in a fiber of its own. A line of input names a scene, and the answer is how many
# seconds the requests of each path took by this program's own clock.
require "async"
require "json"
require "socket"

def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)
def spin(till) = (nil while now < till)

class App
  def call(env) = env["work"].call
end

module Mysql2
  # Stands in for a driver that waits through the scheduler.
  class Client
    def query(sql) = TCPSocket.open("127.0.0.1", ARGV[0]) { |socket| socket.puts(sql); socket.gets }
  end
end

def get(path, &work)
  began = now
  App.new.call({ "REQUEST_METHOD" => "GET", "PATH_INFO" => path, "work" => work })
  $seconds[path] += now - began
end

def quote = get("/quote") { Mysql2::Client.new.query("SELECT 1 FROM quotes WHERE name = 'planted'") }

def crowd(task)
  Array.new(6) do |client|
    task.async { |it| 5.times { it.async { client.even? ? quote : get("/nap") { sleep 0.4 + rand / 9 } }.wait } }
  end.each(&:wait)
end

# Each of the three could go on after a tenth of a second.
def hog(task)
  queue = Queue.new
  tasks = [task.async { quote }, task.async { get("/nap") { sleep 0.1 } }, task.async { get("/pop") { queue.pop } }]
  sleep 0.05
  get("/hog") { spin(now + 0.05); queue << 1; spin(now + 1.4) }
  tasks.each(&:wait)
end

def hang(task)
  3.times { task.async { quote } }
  task.async { Thread.current[:user] = "ann"; get("/nap") { sleep 1000 } }
  $rows = Enumerator.new { |rows| rows << 1 }.tap(&:next)
  sleep 0.1
  puts "{}"
  sleep 1000
end

def handed_on(task) = get("/parent") { task.async { Mysql2::Client.new.query("SELECT 1") }.wait }

def lock(task)
  mutexes = [Mutex.new, Mutex.new]
  [mutexes, mutexes.reverse].each { |one, other| task.async { one.synchronize { sleep 0.01; other.lock } } }
  sleep 0.1
  task.async { get("/nap") { sleep 0.02 } }
  get("/hog") { $stdout.syswrite("{}\n"); spin(now + 1000) }
end

$stdout.sync = true
puts "ready"
while (scene = $stdin.gets)
  $seconds = Hash.new(0)
  get("/sync") { Async { |task| task.async { spin(now + 0.5) } } } if scene == "within\n"
  Async { |task| send(scene.chomp, task) } unless scene == "within\n"
  puts JSON.generate($seconds)
end
