Rails.application.routes.draw do
  resources :articles, only: %i[index show]
  get "preview", to: "previews#show"
  get "leak/:kind", to: "leaks#show"
  get "nap", to: "naps#show"
end
