class JobsController < ApplicationController
  # One of a kind at a time, or a slow machine would build up a queue that nobody planted.
  def create
    job = "#{params[:name]}_job".camelize.constantize
    job.perform_async if CACHE.with { |redis| redis.setnx("open:#{job}", 1) }
    head :ok
  end
end
