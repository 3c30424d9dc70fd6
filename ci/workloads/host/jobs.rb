require_relative "work"

Redis.silence_deprecations = true

class ExportJob
  include Sidekiq::Worker

  def perform(steps) = Work.perform(steps)
end
