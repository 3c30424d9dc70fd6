ActiveRecord::Migration.verbose = false
ActiveRecord::Schema.define do
  create_table :articles, force: true do |table|
    table.string :title
    table.text :body
    table.timestamps
  end
  create_table :comments, force: true do |table|
    table.references :article
    table.string :author
    table.text :body
    table.timestamps
  end
end

random = Random.new(1)
vocabulary = %w[ruby thread stack frame sample method block fiber heap object string request worker cache]
words = ->(count) { Array.new(count) { vocabulary.sample(random: random) }.join(" ") }

Article.transaction do
  20.times do
    article = Article.create!(title: words[4], body: words[200])
    5.times { article.comments.create!(author: words[1], body: words[20]) }
  end
end
ActiveRecord::Base.connection_pool.disconnect! # a SQLite connection must not cross a fork
