# Runs operations of the library that ARGV names, each of which takes a tenth of a second.
require "logger"

def nap = sleep(0.1)

def active_job(adapter)
  require "active_job"
  ActiveJob::Base.logger = nil
  ActiveJob::Base.queue_adapter = adapter
  Object.const_set(:MailJob, Class.new(ActiveJob::Base) { def perform(*) = nap })
end

case ARGV[0]
when "delayed_job"
  require "active_record"
  ActiveRecord::Base.establish_connection("sqlite3::memory:")
  ActiveRecord::Base.connection.create_table(:delayed_jobs) do |table|
    table.integer :priority, :attempts, default: 0
    table.text :handler, :last_error, :locked_by, :queue
    table.datetime :run_at, :locked_at, :failed_at
  end
  require "delayed_job_active_record"
  NewsJob = Struct.new(:address) { def perform = nap }
  class Account
    def self.sweep(*) = nap
    def close(*) = nap
  end
  Delayed::Job.enqueue(NewsJob.new("planted"))
  Account.delay.sweep("planted")
  Account.new.delay.close("planted")
  active_job(:delayed_job).perform_later("planted")
  Delayed::Worker.new.work_off

when "graphql"
  require "graphql"
  class Root < GraphQL::Schema::Object
    field(:cart, Integer) { argument :code, String }
    def cart(code:) = nap
  end
  class Schema < GraphQL::Schema
    query Root
    use GraphQL::Dataloader
  end
  App = Struct.new(:name) { def call(env) = Schema.execute("query #{name} { cart(code: \"planted\") }") }
  Schema.execute('{ __typename }')
  ["GetCartByID", "", "planted7xQ2zK9"].each { App.new(_1).call("REQUEST_METHOD" => "POST", "PATH_INFO" => "/graphql") }
  App.new("InAScript").call({})

when "action_cable"
  require "action_cable"
  require "active_support/all"
  class ChatChannel < ActionCable::Channel::Base
    def subscribed = nap
    def speak(data) = nap
    def unsubscribed = nap
  end
  Connection = Struct.new(:identifiers, :logger, :filter_parameters) { def transmit(*) = nil; def config = self }
  connection = Connection.new([], Logger.new(nil), [])
  channel = ChatChannel.new(connection, "planted")
  channel.subscribe_to_channel
  %w[speak planted speak].each { channel.perform_action("action" => _1, "text" => "planted") }
  channel.unsubscribe_from_channel

when "grpc"
  require "grpc"
  Text = Class.new { def self.encode(_) = "planted"; def self.decode(_) = new }
  class Cart
    include GRPC::GenericService
    self.marshal_class_method, self.unmarshal_class_method, self.service_name = :encode, :decode, "shop.Cart"
    rpc :Add, Text, Text
    rpc :List, Text, stream(Text)
    def add(text, _) = nap && text
    def list(text, _) = Enumerator.new { |texts| nap and texts << text }
  end
  server = GRPC::RpcServer.new(pool_size: 1, max_waiting_requests: 5)
  port = server.add_http2_port("127.0.0.1:0", :this_port_is_insecure)
  server.handle(Cart)
  Thread.new { server.run }
  server.wait_till_running
  stub = Cart.rpc_stub_class.new("127.0.0.1:#{port}", :this_channel_is_insecure, channel_args: { "grpc.enable_http_proxy" => 0 })
  stub.add(Text.new)
  sleep 0.1
  stub.list(Text.new).to_a

when "stand-ins" # for libraries that Debian lacks, with the methods and variables that are read
  module Resque
    class Job
      def initialize(name) = @payload = { "class" => name, "args" => ["planted"] }
      def perform = nap
    end
  end
  module Shoryuken
    class Processor
      def process(worker) = (@_worker = worker.new) && nap
    end
  end
  module Karafka
    class BaseConsumer
      attr_writer :messages
      def on_consume = nap
    end
  end
  ImageWorker = Class.new
  OrdersConsumer = Class.new(Karafka::BaseConsumer)
  Shoryuken::Processor.new.process(ImageWorker)
  consumer = OrdersConsumer.new
  [["planted"], ["planted"]].each { |batch| consumer.messages = batch; consumer.on_consume }
  Resque::Job.new("Archive").perform
  exit! # with 1, as the child that runs a job of Resque does
end
sleep 0.1 # so that the last one is seen to end
exit!(true)
