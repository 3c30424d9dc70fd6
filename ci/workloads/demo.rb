# A small shop's nightly job, with something to find: `Catalog#find` searches an Array.
require "erb"
require "json"
require "zlib"

Product = Struct.new(:sku, :name, :cents)

class Catalog
  def initialize(size)
    @products = Array.new(size) { |n| Product.new("SKU-#{n}", "Product #{n}", 199 + n * 7 % 5000) }
  end

  def find(sku)
    @products.find { |product| product.sku == sku }
  end
end

class Warehouse
  def fetch_orders
    sleep 0.005 # the network
    orders = Array.new(40) { |id| { id: id, items: Array.new(5) { { sku: "SKU-#{rand(400)}", count: 1 + rand(3) } } } }
    JSON.parse(JSON.generate(orders))
  end
end

class Invoice
  TEMPLATE = <<-HTML
    <h1>Invoice <%= @id %></h1>
    <% @lines.each do |product, count| %>
      <p><%= count %> x <%= ERB::Util.h(product.name) %>: <%= money(product.cents * count) %></p>
    <% end %>
  HTML

  def initialize(order, catalog)
    @id = order["id"]
    @lines = order["items"].map { |item| [catalog.find(item["sku"]), item["count"]] }
  end

  def money(cents)
    format("$%.2f", cents / 100.0)
  end

  def render
    ERB.new(TEMPLATE).result(binding)
  end
end

class NightlyJob
  def initialize
    @catalog = Catalog.new(400)
    @warehouse = Warehouse.new
  end

  def archive(pages)
    Zlib::Deflate.deflate(pages.join * 20, Zlib::BEST_COMPRESSION)
  end

  def run_batch
    pages = @warehouse.fetch_orders.map { |order| Invoice.new(order, @catalog).render }
    archive(pages)
    pages.size
  end
end

job = NightlyJob.new
deadline = Time.now + Float(ARGV.fetch(0, 4))
invoices = 0
invoices += job.run_batch while Time.now < deadline
puts "Archived #{invoices} invoices."
