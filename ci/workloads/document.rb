# RDoc, parsing part of the standard library and rendering its comments again and again.
require "rdoc/rdoc"
require "tmpdir"

files = Dir[File.join(RbConfig::CONFIG["rubylibdir"], "{tempfile,fileutils,time,pp,set}.rb")]
folder = Dir.mktmpdir
at_exit { FileUtils.rm_rf(folder) }
document = -> { RDoc::RDoc.new.document(["--quiet", "--dry-run", "--force-output", "--op", folder, *files]) }

$stdout = File.open(File::NULL, "w") # its warnings would fill a pipe, and block it
document.call
STDOUT.puts "ready"
STDOUT.flush
loop { document.call }
