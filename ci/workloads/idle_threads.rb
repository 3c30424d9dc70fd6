# ARGV[0] threads that wait, a third each on a queue, a pipe and the clock, some 20 frames deep.
def descend(depth, &block)
  depth.zero? ? yield : descend(depth - 1, &block)
end

queue = Queue.new
reader, writer = IO.pipe
waits = [-> { queue.pop }, -> { IO.select([reader]) }, -> { sleep }]
threads = Array.new(Integer(ARGV[0])) { |index| Thread.new { descend(16) { waits[index % 3].call } } }
Thread.pass until threads.all?(&:stop?)
puts "ready"
$stdout.flush
$stdin.read
writer.close
