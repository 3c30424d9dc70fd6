# Two threads run jobs for ARGV[1] seconds, and most only make small garbage. ARGV[0] says what else they do:
# "once" has one job take 300 MiB, and "strings" has every tenth make Strings of 3 MB.
# At the end it prints how many bytes that came to.
require "active_job"
ActiveJob::Base.logger = Logger.new(nil)
KEPT = []
$bytes = 0

def work(rounds) rounds.times { |n| { id: n, name: "name #{n}" }.to_a } end

class MailJob < ActiveJob::Base
  def perform() work(20_000) end
end

class ImportJob < ActiveJob::Base
  def perform
    work(20_000)
    KEPT.concat(Array.new(300 * 1024) { "x" * 1000 })
    $bytes += 300 * 1024 * 1056
  end
end

class ExportJob < ActiveJob::Base
  def perform
    work(20_000)
    10.times { "x" * 3_000_000 }
    $bytes += 30_000_000
  end
end

def now() Process.clock_gettime(Process::CLOCK_MONOTONIC) end

kind, seconds = ARGV[0], Float(ARGV[1])
special = { "once" => ImportJob, "strings" => ExportJob }.fetch(kind)
20.times { MailJob.perform_now }
$stdout.sync = true
puts "ready"
$stdin.gets
began = now
Array.new(2) do |number|
  Thread.new do
    until now - began > seconds
      is_due = kind == "once" ? number == 0 && KEPT.empty? && now - began > seconds / 3 : rand(10) == 0
      (is_due ? special : MailJob).perform_now
    end
  end
end.each(&:join)
sleep 1.5 # for a last reading of memory
puts $bytes
$stdin.read
