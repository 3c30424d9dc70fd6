# Nothing is wrong here.
class ProductsController < ApplicationController
  def index
    @items = Item.includes(:product).limit(10)
  end

  def show
    views = CACHE.with { |redis| redis.incr("views:#{params[:id]}") }
    render json: Product.find(params[:id]).as_json.merge(views: views)
  end
end
