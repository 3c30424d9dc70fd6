# Told to, it forks ARGV[0] times. Each child keeps its age in milliseconds in a fiber-local.
def now() Process.clock_gettime(Process::CLOCK_MONOTONIC) end

$stdout.sync = true
puts "ready"
$stdin.gets
Integer(ARGV[0]).times do
  born = now
  child = fork do
    sleep 0.0005 while (Thread.current[:age] = ((now - born) * 1000).ceil) < 100
    exit!
  end
  Process.wait(child)
  sleep rand * 0.02
end
puts "done"
$stdin.read
