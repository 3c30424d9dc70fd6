# watch.rb TEXT COMMAND...: runs it on a terminal, presses q once it has shown TEXT, and gives its status.
require "io/console"
require "pty"
wanted, screen = ARGV.shift, +""
output, input, pid = PTY.spawn({ "TERM" => "xterm" }, *ARGV)
input.winsize = [30, 100]
screen << output.readpartial(4096) until screen.include?(wanted)
input.write("q")
Thread.new { output.read rescue nil }
exit Process.wait2(pid)[1].success?
