# Like a server: its worker is a fork that serves, and it stops on SIGTERM.
class Order; end
ORDERS = Array.new(1234) { Order.new }

def serve = loop { 100_000.times { _1 * 2 }; sleep 0.02 }

worker = fork { serve }
trap("TERM") { Process.kill("KILL", worker) }
$stdout.syswrite "ready\n"
Process.wait(worker)
$stdout.syswrite "stopped\n"
