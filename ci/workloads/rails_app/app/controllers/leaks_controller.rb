# Each request loses some memory outside Ruby's heap, in the way that its path names.
class LeaksController < ApplicationController
  TITLES = []
  PINS = []

  def show
    case params[:kind]
    when "documents" # a node keeps its whole document
      TITLES << Nokogiri::XML("<feed>#{"<entry id='1'>text</entry>" * 200}</feed>").root.child
    when "c" # as an extension that forgets to free
      require "fiddle"
      20.times { Fiddle::Pointer.new(Fiddle.malloc(3000))[0, 3000] = "x" * 3000 }
    when "burst" # one small survivor among large neighbours, in the arena of each thread
      rows = Array.new(20_000) { "x" * 1000 }
      PINS[Thread.current.name[-1].to_i] = +"x" * 2000 << "y"
      rows.each(&:clear)
    end
    render plain: "ok"
  end
end
