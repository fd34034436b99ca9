# Known call chains. Usage: chain.rb MODE[,MODE...] MILLISECONDS [DEPTH].
#
# It starts when it has read a line, and ends when it has read another. Each mode after the first
# runs in a thread of its own.

def crunch(turns)
  total = turn = 0
  (total += turn * turn % 7; turn += 1) while turn < turns # crunching
  total
end

module Trade
  module Rules
    def obey = Rules.look_up { crunch(20_000) }

    def self.look_up = yield
  end

  # Its variables come before its name.
  Late = Class.new do
    @title = "Wrong"
    def self.größe = crunch(20_000)
  end
end

class Shop
  include Trade::Rules

  def work
    crunch(20_000) # working
  end

  # Methods that each call the next.
  [*(1...ARGV[2].to_i).map { |level| "level_#{level}" }, "deep"].reduce("work") do |callee, name|
    class_eval("def #{name} = #{callee}", "levels.rb")
  end

  def blocks = [1].map { [2].sort_by { crunch(20_000) } }

  def late = Trade::Late.größe

  def nameless = (@nameless ||= Class.new { def toil = crunch(20_000) }.new).toil

  define_method(:defined) { crunch(20_000) }

  def rescuing
    raise "trouble"
  rescue RuntimeError
    crunch(20_000) # rescuing
  end

  def evaluate = eval("crunch(50_000)", binding, "template.erb", 7000)

  def spin = loop { crunch(20_000); Fiber.yield }

  def fiber = (@fiber ||= Fiber.new { spin }).resume

  def ractors
    %i[work obey].map { |mode| Ractor.new(mode, Integer(ARGV[1])) { toil(_1, _2) } }
                 .each { |ractor| ractor.respond_to?(:take) ? ractor.take : ractor.join }
    raise StopIteration
  end

  # As a web server makes its workers.
  def workers
    %i[work obey].map { |mode| fork { toil(mode, Integer(ARGV[1])) } }.each { Process.wait(_1) }
    raise StopIteration
  end

  # Code that is freed at once, so that the next takes its place.
  def churn
    %w[first other].each do |name|
      owner = Object.const_set(name.capitalize, Class.new)
      owner.class_eval("def #{name} = [1].map { #{name}_leaf }", "#{name}.rb")
      eval("#{name.capitalize}.new.#{name}", TOPLEVEL_BINDING, "#{name}_top.rb")
      Object.__send__(:remove_const, name.capitalize)
      owner = nil
      (@round = (@round || 0) + 1) % 7 == 0 ? GC.compact : GC.start
    end
  end

  def nap
    puts "napping"
    sleep(0.02) while true
  end

  def hang = Queue.new.pop
end

def first_leaf = crunch(100_000)

def other_leaf = crunch(100_000)

def used = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID, :millisecond)

def outer(shop, mode, ms)
  stop = used + ms
  shop.__send__(mode) while used < stop
end

def toil(mode, ms) = outer(Shop.new, mode, ms)

def main
  $stdout.sync = true
  Warning[:experimental] = false
  first, *others = ARGV[0].split(",").map(&:to_sym)
  ms = Integer(ARGV[1])
  puts "ready"
  $stdin.gets
  threads = others.map { |mode| Thread.new { toil(mode, ms) } }
  begin
    outer(Shop.new, first, ms)
  rescue StopIteration
  end
  threads.each(&:join)
  puts "done"
  $stdin.gets
end

main
