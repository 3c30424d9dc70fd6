# An app's own account of its requests or jobs: a line for each, with its id, its thread and its times.
module AppLog
  ENDED = Queue.new
  QUIET, OTHER_END = IO.pipe

  def self.now = Process.clock_gettime(Process::CLOCK_REALTIME, :nanosecond)

  # Nothing is allocated or written outside the two times, since a collection or a wait would go unlogged.
  def self.around(id)
    began = now
    entry = [id, "#{$$}-#{Thread.current.object_id}", began, 0]
    @writer = Thread.new { write } unless @writer&.alive?
    yield
  ensure
    entry[3] = now
    ENDED << entry
  end

  # Every operation waits at this very place, so that its stack is the same as that of the one before.
  def self.work(milliseconds)
    2000.times { |number| number * number }
    IO.select([QUIET], nil, nil, milliseconds / 1000.0)
  end

  def self.write
    loop do
      sleep 0.2
      File.write("app.log", Array.new(ENDED.size) { "#{ENDED.pop.join(" ")}\n" }.join, mode: "a")
    end
  end
end
