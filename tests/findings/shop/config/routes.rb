Rails.application.routes.draw do
  get "products", to: "products#index"
  get "products/:id", to: "products#show"
  get "orders", to: "orders#index"
  get "jobs/:name", to: "jobs#create"
  (TroublesController.action_methods - ApplicationController.action_methods).each do |action|
    get action, to: "troubles##{action}"
  end
end
