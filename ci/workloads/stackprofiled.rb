# Runs the script ARGV[2], whose work is in a `loop`, for ARGV[0] seconds. Every other round is under stackprof,
# with an interval of ARGV[1] microseconds. Prints the extra CPU time for each of its samples, in microseconds.
require "stackprof"

SECONDS, INTERVAL = ARGV.shift(2).map { |word| Integer(word) }

def cpu_time
  began = Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID)
  yield
  Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID) - began
end

def loop(&round)
  extras, stop = [], Time.now + SECONDS
  while Time.now < stop
    plain = cpu_time(&round)
    StackProf.start(mode: :wall, interval: INTERVAL, raw: true)
    profiled = cpu_time(&round)
    StackProf.stop
    extras << (profiled - plain) * 1e6 / StackProf.results[:samples]
  end
  puts extras.sort[extras.size / 2]
end

load ARGV.shift
