class ReindexJob
  include Sidekiq::Worker

  def perform = Product.search(6_000_000)
end
