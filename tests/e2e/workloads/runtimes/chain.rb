# Known call chains. Usage: chain.rb MODE[,MODE...] MILLISECONDS [DEPTH].
#
# It starts when it has read a line, and ends when it has read another. Each mode after the first
# runs in a thread of its own.

def crunch(turns)
  total = turn = 0
  (total += turn * turn % 7; turn += 1) while turn < turns # crunching
  total
end

class Shop
  def work
    crunch(20_000) # working
  end

  def deep(depth = Integer(ARGV[2]))
    depth > 1 ? deep(depth - 1) : work
  end

  def nap
    puts "napping"
    sleep(0.02) while true
  end
end

def used = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID, :millisecond)

def outer(shop, mode, ms)
  stop = used + ms
  shop.__send__(mode) while used < stop
end

def main
  $stdout.sync = true
  first, *others = ARGV[0].split(",").map(&:to_sym)
  ms = Integer(ARGV[1])
  puts "ready"
  $stdin.gets
  threads = others.map { |mode| Thread.new { outer(Shop.new, mode, ms) } }
  outer(Shop.new, first, ms)
  threads.each(&:join)
  puts "done"
  $stdin.gets
end

main if $0 == __FILE__
