class ExportJob
  include Sidekiq::Worker

  def perform = Order.all.map(&:product_ids)
end
