# What the servers and workers of a test host can be asked to do: healthy work, and each kind of trouble.
module Work
  FIRST, SECOND = Mutex.new, Mutex.new

  def self.compute(seconds)
    deadline = Process.clock_gettime(Process::CLOCK_MONOTONIC) + seconds
    tally until Process.clock_gettime(Process::CLOCK_MONOTONIC) > deadline
  end

  def self.tally = (1..200).map { |number| number.to_s * 3 }.sort.sum(&:size)

  def self.wait(seconds) = sleep(seconds)

  def self.lock_both(one, other) = one.synchronize { sleep 0.2; other.synchronize {} }

  def self.deadlock
    Thread.new { lock_both(SECOND, FIRST) }
    lock_both(FIRST, SECOND)
  end

  def self.hoard(megabytes)
    $hoard ||= []
    megabytes.to_i.times { $hoard << "x" * (1 << 20); sleep 0.002 } # the line that runs out of memory
  end

  def self.crash(seconds)
    sleep seconds
    Process.kill(:KILL, Process.pid)
  end

  # Such as "compute=0.01&wait=0.05".
  def self.perform(steps)
    steps.split("&").each do |step|
      name, amount = step.split("=")
      public_send(name, *amount&.to_f)
    end
  end
end
