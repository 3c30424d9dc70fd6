# Runs in the guest. Each line on the console is a shell command, and each answer its status and output.
require "json"
system("stty raw -echo")
$stdout.sync = true
puts "\n@@ null"
while (line = $stdin.gets)
  system("sh", "-c", JSON.parse(line), in: "/dev/null", out: "/run/out", err: "/run/err", chdir: "/work")
  output = %w[/run/out /run/err].map { |path| File.read(path, encoding: "UTF-8").scrub.tap { File.delete(path) } }
  puts "\n@@ #{JSON.generate([$?.exitstatus, *output])}"
end
