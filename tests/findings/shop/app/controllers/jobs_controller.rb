class JobsController < ApplicationController
  def create
    render plain: "#{params[:name]}_job".camelize.constantize.perform_async
  end
end
