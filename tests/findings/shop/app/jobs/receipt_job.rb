class ReceiptJob
  include Sidekiq::Worker

  def perform = Product.find(1).name
end
