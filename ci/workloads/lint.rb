# Debian's rubocop, checking part of the standard library again and again.
# With a file name, stackprof samples it too, and writes its self times there when standard input closes.
require "json"
require "rubocop"
require "stringio"

names = ENV.fetch("LINT", "set,optparse,tempfile,ostruct,logger")
files = Dir[File.join(RbConfig::CONFIG["rubylibdir"], "{#{names}}.rb")]
lint = lambda do |paths|
  $stdout = StringIO.new
  RuboCop::CLI.new.run(["--force-default-config", "--cache", "false", "--format", "quiet", *paths])
  $stdout = STDOUT
end

lint.call(files.first(1))
if (report = ARGV.first)
  require "stackprof"
  StackProf.start(mode: :wall, interval: 1000)
  Thread.new do
    $stdin.read
    StackProf.stop
    File.write(report, JSON.generate(StackProf.results[:frames].values.map { |f| f.values_at(:name, :samples) }))
    exit!(0)
  end
end
STDOUT.puts "ready"
STDOUT.flush
loop { lint.call(files) }
