# Loads ARGV[0] and holds still. At the end of its input it dumps its heap to ARGV[1].
require "objspace"
program, path = ARGV.shift(2)
load program
dump, line = File.open(path, "w"), " " * 100
$stdout.sync = true
4.times { GC.start }
GC.disable
puts "ready"
$stdin.sysread(100, line)
ObjectSpace.dump_all(output: dump)
dump.close
exit!(0)
