# Four methods take a quarter of each cycle, of ARGV[0] seconds, and allocate 70, 25, 5 and 0% of the objects.
CYCLE = Float(ARGV[0] || 0.01)
OBJECTS = (CYCLE * 4_000_000).round # in a cycle

def now() Process.clock_gettime(Process::CLOCK_MONOTONIC) end

def work(share)
  till = now + CYCLE / 4
  left = (OBJECTS * share).round
  Object.new while (left -= 1) >= 0
  nil while now < till
end

def most() work(0.70) end
def some() work(0.25) end
def few() work(0.05) end
def none() work(0) end

puts "ready"
$stdout.flush
loop { most; some; few; none }
