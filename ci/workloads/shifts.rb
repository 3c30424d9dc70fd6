# ARGV[1] "threads" or "workers" (ARGV[0]) that are each `on_duty` for a quarter of every second, in turn.
# Workers compute while on duty. Threads sleep, or they would only wait for the GVL.
def now() Process.clock_gettime(Process::CLOCK_MONOTONIC) end
def off_duty(till) sleep [till - now, 0].max end

def on_duty(till)
  return sleep [till - now, 0].max if ARGV[0] == "threads"

  20_000.times {} while now < till
end

def take_shifts(start)
  loop do
    off_duty(start)
    on_duty(start + 0.25)
    start += 1
  end
end

count = Integer(ARGV[1])
first = now
Array.new(count) { |index| first + index.fdiv(count) }.each do |start|
  next Thread.new { take_shifts(start) } if ARGV[0] == "threads"

  fork do
    Thread.new { exit! if $stdin.read } # a worker ends with whoever started its parent
    take_shifts(start)
  end
end
puts "ready"
$stdout.flush
$stdin.read
