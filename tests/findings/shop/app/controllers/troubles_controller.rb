class TroublesController < ApplicationController
  RATES, STOCK, LEDGER = Array.new(3) { Mutex.new }
  PRINTERS = ConnectionPool.new(size: 1, timeout: 60) { Object.new }
  SEEN = []

  def revenue = Order.revenue
  def charge = Gateway.charge
  def search = Product.search(6_000_000)

  def rates
    RATES.synchronize { sleep 0.06 } # cause: lock_contention
  end

  def label
    PRINTERS.with { sleep 0.06 } # cause: pool_exhausted
  end

  def quote = sleep(0.03)

  def track
    Net::HTTP.get(GATEWAY + "/600000") # cause: stuck
  end

  def reserve
    STOCK.synchronize { sleep 1; LEDGER.synchronize {} } # cause: deadlock
  end

  def refund
    LEDGER.synchronize { sleep 1; STOCK.synchronize {} } # cause: deadlock
  end

  def thumbnail
    8.times { Array.new(20) { String.new(capacity: 4_000_000) } } # cause: gc_pressure
  end

  def remember
    SEEN << "x" * 2_000_000 # cause: memory_growth
  end

  def warm
    @@warmer = Thread.new { loop { 100_000.times { |n| n * n } } } # cause: gvl_contention
  end

  private

  def default_render = head(:ok)
end
