class Product < ActiveRecord::Base
  def self.search(rounds)
    (1..rounds).count { |n| n * n % 1_000_003 == 4 } # cause: hot_code
  end
end
