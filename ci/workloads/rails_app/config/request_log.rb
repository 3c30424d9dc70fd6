# For a benchmark: logs the path, action and times of each request whose path begins with /serial/NUMBER.
class RequestLog
  SERIAL = %r{\A/serial/\d+}

  def initialize(app)
    @app = app
    @lines = Queue.new
  end

  def call(env)
    path = env["PATH_INFO"]
    return @app.call(env) unless SERIAL.match?(path)

    began = Process.clock_gettime(Process::CLOCK_REALTIME)
    env["PATH_INFO"] = path.sub(SERIAL, "")
    response = @app.call(env)
    controller = env["action_controller.instance"]
    ended = Process.clock_gettime(Process::CLOCK_REALTIME)
    @lines << "#{path} #{controller.controller_path}##{controller.action_name} #{began} #{ended}\n"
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
