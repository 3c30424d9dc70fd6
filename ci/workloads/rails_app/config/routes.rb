Rails.application.routes.draw do
  resources :articles, only: %i[index show]
  get "nap", to: "naps#show"
end
