# After a line of input, forks for one job of ARGV[0] seconds after another. Prints how long they took in all.
$stdout.sync = true
def now() Process.clock_gettime(Process::CLOCK_MONOTONIC) end
def job(stop) nil while now < stop end

length = Float(ARGV[0])
count = (5 / length).round
puts "ready"
$stdin.gets
count.times { Process.wait(fork { job(now + length); exit! }) }
puts count * length
$stdin.read
