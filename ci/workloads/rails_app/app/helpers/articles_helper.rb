module ArticlesHelper
  def keyword_list(article)
    safe_join(article.keywords.map { |word| tag.span(word, class: "keyword") }, ", ")
  end
end
