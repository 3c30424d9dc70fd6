# Objects that die young beside others that live a while, so that there is both marking and sweeping.
kept = Array.new(100_000) { |index| "kept #{index}" }

loop do
  2000.times { |index| [index.to_s, { index => index }] }
  200.times { kept[rand(kept.size)] = "new" * 20 }
end
