class ChargeJob
  include Sidekiq::Worker

  def perform = Gateway.charge
end
