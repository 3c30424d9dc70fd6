# The rss gem and REXML, making a feed, parsing it and searching it again and again.
require "rexml/document"
require "rss"

round = lambda do
  feed = RSS::Maker.make("2.0") do |maker|
    maker.channel.title = maker.channel.description = "News"
    maker.channel.link = "https://example.org/"
    100.times do |number|
      maker.items.new_item do |item|
        item.title = "Item #{number} & more"
        item.link = "https://example.org/#{number}"
        item.date = Time.at(number * 3600)
      end
    end
  end.to_s
  RSS::Parser.parse(feed).items.size + REXML::XPath.match(REXML::Document.new(feed), "//item/title").size
end

round.call
puts "ready"
$stdout.flush
loop { round.call }
