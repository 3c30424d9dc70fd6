class ArticlesController < ApplicationController
  def index
    @articles = Article.includes(:comments).order(created_at: :desc).load
  end

  def show
    article = Article.find(params[:id])
    render json: article.as_json(include: :comments, methods: :keywords)
  end
end
