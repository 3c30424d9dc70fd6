# Two threads that take turns. For each line that it reads, it prints the round trips of the next 25 ms.
$stdout.sync = true
def now() Process.clock_gettime(Process::CLOCK_MONOTONIC) end

there, back = Queue.new, Queue.new
Thread.new { loop { back << there.pop } }
while $stdin.gets
  trips, stop = 0, now + 0.025
  (there << 1; back.pop; trips += 1) while now < stop
  puts trips
end
