# Code that is loaded, run, freed and compacted away, so that new methods get the addresses of old ones.
# Each class, method, file and line bears the number of its generation, which is also in a fiber-local.
generation = 0
loop do
  Thread.current[:generation] = generation += 1
  eval <<~RUBY, TOPLEVEL_BINDING, "reloaded_#{generation}.rb", generation
    class Reloaded_#{generation}; def outer_#{generation}() 3.times { inner_#{generation} } end
    def inner_#{generation}() i = 0; i += 1 while i < 200_000 end; end
  RUBY
  Object.const_get("Reloaded_#{generation}").new.send("outer_#{generation}")
  Object.send(:remove_const, "Reloaded_#{generation}")
  (generation % 4).zero? ? GC.compact : GC.start
end
