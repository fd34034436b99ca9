// Known call chains. Usage: Chain MODE MILLISECONDS [DEPTH].
// It starts when it has read a line, and ends when it has read another.
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;

public class Chain {
    static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
    static long sink;

    static void crunch(int turns) {
        long sum = sink;
        for (int turn = 0; turn < turns; turn++) sum += turn ^ sum;
        sink = sum;
    }

    static void work() {
        crunch(5000000);
    }

    static void descend(int depth) {
        if (depth > 1) descend(depth - 1);
        else work();
    }

    static void nap() throws Exception {
        System.out.println("napping");
        for (;;) Thread.sleep(20);
    }

    static void outer(String mode, long ms, int depth) throws Exception {
        if (mode.equals("collect")) System.gc();
        if (mode.equals("nap") || mode.equals("collect")) nap();
        long end = THREADS.getCurrentThreadCpuTime() + ms * 1000000;
        while (THREADS.getCurrentThreadCpuTime() < end) {
            if (depth > 0) descend(depth);
            else work();
        }
    }

    public static void main(String[] arguments) throws Exception {
        THREADS.getCurrentThreadCpuTime();
        System.out.println("ready");
        System.in.read();
        int depth = arguments.length > 2 ? Integer.parseInt(arguments[2]) : 0;
        outer(arguments[0], Long.parseLong(arguments[1]), depth);
        System.out.println("done");
        System.in.read();
    }
}
