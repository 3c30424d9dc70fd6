# The least that Ruby takes for a fiber scheduler. It never resumes a fiber by itself.
class Least
  def block(*) = Fiber.yield
  def kernel_sleep(*) = Fiber.yield
  def io_wait(io, events, timeout) = Fiber.yield
  def unblock(*) = nil
  def fiber_interrupt(*) = nil
  def close = nil
  def fiber(&block) = Fiber.new(blocking: false, &block).tap(&:resume)
end
