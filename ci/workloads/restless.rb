# The stack of deep.rb, under a top that never holds still.
module Restless
  def m100(_) fib(17) end
  def fib(n) n < 2 ? n : fib(n - 1) + fib(n - 2) end
end
Object.prepend(Restless)

load File.join(__dir__, "deep.rb")
