class ReindexJob
  include Sidekiq::Worker

  def perform = Product.search(4_000_000)
end
