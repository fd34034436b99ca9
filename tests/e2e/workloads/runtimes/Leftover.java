// `search` and `store` push words in an intrinsic and in a collector's barrier. Their frames have
// unused slots, where `decoy` has just left a return address. Nothing here is to be inlined.
// Usage: Leftover MILLISECONDS
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;

public class Leftover {
    static String text = new String(new char[300]).replace('\0', 'a') + "needle", needle = "needle";
    static final Object[] OLD = new Object[1 << 20];
    static volatile long sink;

    static void leaf() {}

    static void decoy() { leaf(); }

    static void wide(long a, long b, long c, long d, long e, long f, long g, long h, long i) {}

    static void search(int turn) {
        if (turn % 1000 == 0) wide(1, 2, 3, 4, 5, 6, 7, 8, 9);
        sink = text.indexOf(needle);
    }

    static void store(int turn, Object value) {
        if (turn % 1000 == 0) wide(1, 2, 3, 4, 5, 6, 7, 8, 9);
        for (int i = 0; i < 8; i++) OLD[(turn * 8 + i) * 7919 & OLD.length - 1] = value;
    }

    static void turn(int turn) {
        decoy();
        search(turn);
        decoy();
        store(turn, new int[16]);
    }

    public static void main(String[] arguments) {
        System.gc();
        ThreadMXBean threads = ManagementFactory.getThreadMXBean();
        long end = threads.getCurrentThreadCpuTime() + Long.parseLong(arguments[0]) * 1000000;
        for (int turn = 0; turn % 1000 != 0 || threads.getCurrentThreadCpuTime() < end; turn++)
            turn(turn);
    }
}
