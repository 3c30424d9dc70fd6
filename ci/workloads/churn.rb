# Soak: threads, forks and evaluated code that come and go for ever, under names that never repeat.
def spin(n)
  i = 0
  i += 1 while i < n
end

serial = 0
loop do
  threads = Array.new(4) do
    name = "job_#{serial += 1}"
    Thread.new do
      Thread.current.name = name
      Thread.current[:job] = name
      Class.new { class_eval "def #{name}() spin(100_000); sleep 0.002 end", "#{name}.rb" }.new.send(name)
    end
  end
  threads.each(&:join)
  next unless serial % 40 == 0

  child = fork do
    eval "def forked_#{serial}() spin(1_000_000); sleep 0.05 end; forked_#{serial}"
    exit!
  end
  Process.wait(child)
end
