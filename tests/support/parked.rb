# Parks its main thread at a known place. Another thread says so, then evaluates each line of input.
class Shop
  def serve
    { guest: 1 }.each_key do
      wait
    end
  end

  def wait
    sleep
  end
end

$stdout.sync = true
main = Thread.current
Thread.new do
  Thread.pass until main.stop?
  puts "ready"
  while (line = $stdin.gets)
    puts eval(line)
  end
  exit!
end
Shop.new.serve
