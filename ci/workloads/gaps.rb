# Reads the clock without pause, 60 calls deep. A jump in it is time for which something else had the CPU.
# At each SIGUSR1 it prints the percentage of time that it has lost so since the last.
SHORTEST_GAP_NS = 3000
def now() Process.clock_gettime(Process::CLOCK_MONOTONIC, :nanosecond) end
def down(n, &block) n.zero? ? block.call : down(n - 1, &block) end

lost = 0
since = before = now
trap("USR1") { $stdout.syswrite("#{100.0 * lost / (now - since)}\n"); lost = 0; since = now }
$stdout.syswrite("ready\n")
down(60) do
  while true
    after = now
    lost += after - before if after - before > SHORTEST_GAP_NS
    before = after
  end
end
