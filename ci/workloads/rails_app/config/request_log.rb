# For a benchmark: logs the id, action and times of each request that comes with an id.
class RequestLog
  def initialize(app)
    @app = app
    @lines = Queue.new
  end

  def call(env)
    id = env["HTTP_X_REQUEST_ID"]
    return @app.call(env) unless id

    began = Process.clock_gettime(Process::CLOCK_REALTIME)
    response = @app.call(env)
    controller = env["action_controller.instance"]
    ended = Process.clock_gettime(Process::CLOCK_REALTIME)
    @lines << "#{id} #{controller.controller_path}##{controller.action_name} #{began} #{ended}\n"
    @writer ||= Thread.new { write }
    response
  end

  private

  # A request that wrote its own line would then wait for the GVL, and last longer than it had logged.
  def write
    loop do
      sleep 0.5
      File.write("#{BLOG_DATA}/requests.log", Array.new(@lines.size) { @lines.pop }.join, mode: "a")
    end
  end
end
