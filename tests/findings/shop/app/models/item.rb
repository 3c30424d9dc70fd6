class Item < ActiveRecord::Base
  belongs_to :product
end
