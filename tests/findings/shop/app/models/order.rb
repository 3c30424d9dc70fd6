class Order < ActiveRecord::Base
  has_many :items

  def product_ids
    items.map(&:product_id) # cause: n_plus_one
  end

  def self.revenue
    connection.select_value("SELECT count(*), pg_sleep(0.4) FROM items WHERE product_id > 7") # cause: slow_query
  end
end
