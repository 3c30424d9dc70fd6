class RevenueJob
  include Sidekiq::Worker

  def perform = Order.revenue
end
