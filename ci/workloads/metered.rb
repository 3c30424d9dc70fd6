# Runs the script ARGV[1], whose work is in a `loop`. Every few milliseconds it adds a line to the file
# ARGV[0]: the time, the rounds of that loop so far, and the seconds of CPU in the collector and in all.
METER = File.open(ARGV.shift, "w")

def loop
  rounds = due = 0
  puts "ready"
  $stdout.flush
  while true
    yield
    rounds += 1
    now = Process.clock_gettime(Process::CLOCK_REALTIME)
    next if now < due

    due = now + 0.01
    METER.syswrite("#{now} #{rounds} #{GC.total_time / 1e9} #{Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID)}\n")
  end
end

load ARGV.shift
