# Runs rdoc on some of the standard library. Usage: document.rb MODE MILLISECONDS.
#
# In the mode `sampled` it also writes its own backtraces to `own.folded`. Ruby runs a signal's
# handler only between instructions, so each backtrace counts for the CPU time since the last.
Encoding.default_external = Encoding::UTF_8
require "rdoc/rdoc"

def used = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID, :millisecond)

# Ruby's zlib fails if a signal interrupts it.
module Undisturbed
  def generate_gzipped
    handler = trap("USR1", "IGNORE")
    super
  ensure
    trap("USR1", handler)
  end
end

def start_sampling(counts)
  RDoc::Generator::JsonIndex.prepend(Undisturbed)
  last = used
  trap("USR1") do
    now = used
    counts[caller_locations(1).map(&:label)] += now - last
    last = now
  end
  parent = Process.pid
  fork do
    Process.kill("USR1", parent) while sleep(0.003) && Process.ppid == parent
    exit!
  end
end

def document(ms)
  files = %w[optparse ipaddr].map { File.join(RbConfig::CONFIG["rubylibdir"], "#{_1}.rb") }
  stop = used + ms
  round = 0
  while used < stop
    RDoc::RDoc.new.document(["--quiet", "--op", "/tmp/doc#{round += 1}", *files])
  end
end

$stdout.sync = true
puts "ready"
$stdin.gets
counts = Hash.new(0)
timer = start_sampling(counts) if ARGV[0] == "sampled"
$stdout = File.open(File::NULL, "w")
document(Integer(ARGV[1]))
$stdout = STDOUT
if timer
  Process.kill("KILL", timer)
  Process.wait(timer)
  trap("USR1", "IGNORE")
  File.write("own.folded", counts.map { |stack, ms| "#{stack.reverse.join(';')} #{ms}\n" }.join)
end
puts "done"
$stdin.gets
