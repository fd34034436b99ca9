// Keeps the JVM in one kind of frame, on a thread named "work". Usage: Shapes MODE MILLISECONDS.
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.util.Arrays;
import java.util.function.LongUnaryOperator;

public class Shapes implements Runnable {
    static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
    static volatile long sink;
    static String mode;
    static long ms;

    // Each of these has one caller, and is too brief to get far from its prologue and epilogue.
    interface Link {
        long call(long value);
    }

    static final Link[] LINKS = {new A(), new B(), new C(), new A(), new C(), new B(), new B()};

    static class A implements Link {
        public long call(long value) { return a(value) + 1; }
    }

    static class B implements Link {
        public long call(long value) { return b(value) + 2; }
    }

    static class C implements Link {
        public long call(long value) { return c(value, 1, 2, 3, 4, 5, 6, 7, 8, 9) + 3; }
    }

    static long a(long value) { return value * 31; }

    static long b(long value) { return value ^ value >> 3; }

    static long c(long v, long r, long s, long t, long u, long w, long x, long y, long z, long q) {
        return v + r + s + t + u + w + x + y + z + q;
    }

    static void calls() {
        long value = sink;
        for (int turn = 0; turn < 10000; turn++) value = LINKS[turn % LINKS.length].call(value);
        sink = value;
    }

    static final byte[] FROM = new byte[4000], TO = new byte[4000];
    static final String TEXT = new String(new char[300]).replace('\0', 'a') + "needle";
    static String needle = "needle";

    static void copy() { System.arraycopy(FROM, 0, TO, 0, FROM.length); }

    static void search() { sink = TEXT.indexOf(needle) + (Arrays.equals(FROM, TO) ? 1 : 0); }

    static void clock() { sink = System.nanoTime(); }

    static void intrinsics() {
        for (int turn = 0; turn < 1000; turn++) {
            copy();
            search();
            clock();
        }
    }

    static long spin(long value) {
        for (int turn = 0; turn < 200000; turn++) value += turn ^ value;
        return value;
    }

    static void lambda() {
        LongUnaryOperator operator = value -> spin(value);
        sink = operator.applyAsLong(sink);
    }

    // The JVM runs a class's initialiser from C++, so the stack leaves Java and comes back.
    static class Slow {
        static {
            for (long end = now() + ms * 1000000; now() < end;) sink = spin(sink);
        }
    }

    static void upcall() throws Exception { Class.forName("Shapes$Slow"); }

    // `guess` is compiled for the one subclass that there is, until its callee loads another.
    static class Base {
        long value() { return 1; }
    }

    static class Late extends Base {
        long value() { return 2; }
    }

    static Base base = new Base();

    static void below(boolean isLast) throws Exception {
        if (!isLast) return;
        base = (Base) Class.forName("Shapes$Late").getDeclaredConstructor().newInstance();
        for (long end = now() + ms * 1000000; now() < end;) sink = spin(sink);
    }

    static long inlined(boolean isLast) throws Exception {
        below(isLast); // deoptimised here
        return base.value();
    }

    static long guess(boolean isLast) throws Exception { return base.value() + inlined(isLast); }

    static void deoptimise() throws Exception {
        for (int turn = 0; turn <= 100000; turn++) sink = guess(turn == 100000);
    }

    static long now() { return THREADS.getCurrentThreadCpuTime(); }

    public void run() {
        try {
            if (mode.equals("upcall")) upcall();
            if (mode.equals("deoptimise")) deoptimise();
            while (now() < ms * 1000000) {
                if (mode.equals("calls")) calls();
                if (mode.equals("intrinsics")) intrinsics();
                if (mode.equals("lambda")) lambda();
            }
        } catch (Exception error) {
            throw new RuntimeException(error);
        }
    }

    public static void main(String[] arguments) {
        mode = arguments[0];
        ms = Long.parseLong(arguments[1]);
        new Thread(new Shapes(), "work").start();
    }
}
