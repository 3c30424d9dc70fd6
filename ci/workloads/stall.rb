# One busy thread beside ARGV[0] idle ones, ARGV[1] calls deep.
# At each SIGUSR1 it prints its longest stall since the last, in milliseconds.
threads, depth = ARGV.map { |word| Integer(word) }
def now() Process.clock_gettime(Process::CLOCK_MONOTONIC) end
def down(n, &block) n.zero? ? block.call : down(n - 1, &block) end
def fib(n) n < 2 ? n : fib(n - 1) + fib(n - 2) end

queue = Queue.new
threads.times { Thread.new { down(depth) { queue.pop } } }
sleep 0.05 until queue.num_waiting == threads
GC.disable
longest = 0
trap("USR1") { $stdout.syswrite("#{longest * 1000}\n"); longest = 0 }
$stdout.syswrite("ready\n")
before = now
while true
  fib(10)
  after = now
  longest = after - before if after - before > longest
  before = after
end
