# Leaks, as many apps do: its cache is keyed by the whole URL, and nothing ever evicts an entry.
class PreviewsController < ApplicationController
  Preview = Struct.new(:title, :summary)

  def self.cache
    @cache ||= Concurrent::Map.new
  end

  def show
    article = Article.first
    preview = self.class.cache.compute_if_absent(request.fullpath) do
      Preview.new(article.title, article.body.truncate(300))
    end
    render json: preview.to_h.merge(keywords: article.keywords)
  end
end
