# Parks threads in many kinds of frame, and prints Ruby's own backtrace of each as JSON.
require "json"

def park = Queue.new.pop

module Outer
  module Mixin
    def mixed = park
    def self.of_module = park
  end

  module Front
    def wrapped = super
  end

  class Inner
    include Mixin
    prepend Front

    def wrapped = park
    def original = park
    alias other_name original
    def self.of_class = new.instance_exec { park }
    def [](_) = park
    def <=>(_) = park
    def method_missing(*) = park
    def matched = ("a" =~ /a/; [1].map { park })
    def escaped = (binding; proc { lambda { park }.call }.call)
    def a_name_that_is_too_long_to_be_kept_inside_of_its_own_string_object = park
    define_method(:defined) { [1].map { park } }

    def clauses
      raise "first"
    rescue RuntimeError
      begin
        raise "second"
      ensure
        [1].map { park }
      end
    end

    def evaluated = eval("\nbegin; raise; rescue; [1].map { park }; end", binding, "inner.erb", 70_000)
  end

  Pair = Struct.new(:left, :right) { def of_struct = park }
end

# The index of lines has another form after 54 words of instructions, and a block for each 512.
LENGTHS = [0, 5, 12, 13, 40, 130, 131, 700, 5000].freeze
LENGTHS.each do |lines|
  Outer::Inner.class_eval("def long_#{lines}\n#{"@a = 1\n" * lines}park\n@a = 2\nend", "long.rb")
end

inner = Outer::Inner.new
single = Object.new
def single.of_object = park
ways = %i[mixed wrapped other_name missing matched escaped defined clauses evaluated
          a_name_that_is_too_long_to_be_kept_inside_of_its_own_string_object]
ways += LENGTHS.map { |lines| :"long_#{lines}" }
threads = ways.map { |way| Thread.new { inner.public_send(way) } }
threads += [
  Thread.new { Outer::Mixin.of_module },
  Thread.new { Outer::Inner.of_class },
  Thread.new { inner[0] },
  Thread.new { [inner, inner].dup.sort },
  Thread.new { Outer::Pair.new.of_struct },
  Thread.new { single.of_object },
  Thread.new { Class.new { def nameless = park }.new.nameless },
  Thread.new { eval("class Body; park; end", TOPLEVEL_BINDING, "body.rb") },
  Thread.new { Fiber.new { inner.mixed }.resume },
  Thread.new { Enumerator.new { park }.next },
]
Thread.pass until threads.all?(&:stop?)
GC.compact

backtraces = threads.to_h do |thread|
  [thread.native_thread_id, thread.backtrace_locations.reverse.map { [_1.label, _1.path, _1.lineno] }]
end
puts JSON.generate(backtraces)
$stdout.flush
$stdin.gets
