# Runs the script ARGV[1], whose work is in a `loop`. When standard input closes, stackprof watches the
# allocations of one more round, and writes each method's own and total objects to the file ARGV[0].
require "json"
require "stackprof"

REPORT = ARGV.shift

def loop(&round)
  closing = Thread.new { $stdin.read }
  yield while closing.alive?
  frames = StackProf.run(mode: :object, interval: 7, &round)[:frames].values
  File.write(REPORT, JSON.generate(frames.map { |frame| frame.values_at(:name, :samples, :total_samples) }))
  exit!(0)
end

load ARGV.shift
