# Objects of every type and size. Prints what ObjectSpace says of them, then holds still.
require "objspace"

class Small
  def initialize() @a = 1 end
end

class Wide
  def initialize(width) width.times { |index| instance_variable_set("@v#{index}", index) } end
end

# So many orders of its variables that Ruby gives up on shapes for it.
class Erratic
  def initialize(seed) (0..11).to_a.shuffle(random: Random.new(seed)).each { |n| instance_variable_set("@e#{n}", n) } end
end

module Shop
  Point = Struct.new(:x, :y)
  Row = Struct.new(*("a".."z").map(&:to_sym))
  class Label < String; end
  class Extended; end
end

KEPT = []
500.times do |n|
  KEPT << Small.new << Wide.new(n % 120) << Erratic.new(n) << Shop::Point.new << Shop::Row.new
  KEPT << "x" * n << "y" * (40 * n) << ("z" * 2000)[n..] << Shop::Label.new("l" * n)
  KEPT << Shop::Label.new.tap { |label| (n % 9).times { |index| label.instance_variable_set("@g#{index}", n) } }
  KEPT << Array.new(n, 0) << Array.new(900, 1)[n, 300] << (0...n).to_h { |key| [key, key] } << {}
  KEPT << Shop::Extended.new.extend(Comparable) << 7**(20 * n + 40) << -> { n }
end
KEPT << (0...70_000).to_h { |key| [key, nil] } << Class.new(Small).new

# The answer must not add to what it describes, so it goes into Integers of an Array that is already there.
classes = ObjectSpace.each_object(Class).reject(&:singleton_class?)
places = classes.each_with_index.to_h.compare_by_identity
figures = Array.new(2 * classes.size, 0)
names = classes.map { |each| each.name || "(anonymous subclass of #{each.ancestors.grep(Class).find(&:name)})" }
class_of = Kernel.instance_method(:class)
count = proc do |object|
  place = 2 * places[class_of.bind_call(object)]
  figures[place] += 1
  figures[place + 1] += ObjectSpace.memsize_of(object)
end
$stdout.sync = true
line = String.new(capacity: 100)
ObjectSpace.each_object(&count)
4.times { GC.start }
GC.disable
puts "ready"
$stdin.sysread(100, line) # the census is taken now
figures.fill(0)
ObjectSpace.each_object(&count)

require "json"
totals = Hash.new { |all, name| all[name] = [0, 0] }
names.zip(figures.each_slice(2)) { |name, (objects, bytes)| totals[name] = totals[name].zip([objects, bytes]).map(&:sum) }
puts JSON.generate(totals.reject { |_, (objects, _)| objects.zero? })
$stdin.read
