# Sleeps, and logs when, so that a benchmark knows the true time spent in `sleep`.
class NapsController < ApplicationController
  SECONDS = 0.05

  def show
    began = Process.clock_gettime(Process::CLOCK_MONOTONIC)
    sleep SECONDS
    ended = Process.clock_gettime(Process::CLOCK_MONOTONIC)
    File.write("#{BLOG_DATA}/naps.log", "#{began} #{ended}\n", mode: "a")
    render plain: "awake"
  end
end
