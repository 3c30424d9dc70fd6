if ENV["SLOW_BOOT"]
  TAX_TABLES = Array.new(30_000_000) { |cents| cents * 19 / 100 % 7 }.sum # cause: slow_boot
end
