class Article < ActiveRecord::Base
  has_many :comments

  def keywords
    counts = Hash.new(0)
    body.scan(/\w+/).each { |word| counts[word.downcase] += 1 }
    counts.max_by(3) { |_word, count| count }.map(&:first)
  end

  def reading_minutes
    (body.split.size / 200.0).ceil
  end
end
