// Keeps the JVM in one kind of frame after another, each on a thread that is named after its mode.
// Usage: Shapes MILLISECONDS MODE...
import java.io.File;
import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.nio.ByteBuffer;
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

    // Until this is compiled, libjvm may call a stub to do the copying.
    static final ByteBuffer DIRECT = ByteBuffer.allocateDirect(FROM.length);

    static void fill() {
        for (int turn = 0; turn < 1000; turn++) DIRECT.duplicate().put(FROM);
    }

    static void intrinsics() {
        for (int turn = 0; turn < 1000; turn++) {
            copy();
            search();
            clock();
        }
    }

    static long spin(long value) {
        for (int turn = 0; turn < 200000; turn++) value += turn ^ value; // spinning
        return value;
    }

    static void lambda() {
        LongUnaryOperator operator = value -> spin(value);
        sink = operator.applyAsLong(sink); // applying
    }

    // The JVM runs a class's initialiser from C++, so the stack leaves Java and comes back.
    static class Slow {
        static {
            for (long end = now() + ms * 1000000; now() < end;) sink = spin(sink);
        }
    }

    static void initialise() throws Exception { Class.forName("Shapes$Slow"); }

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

    // Calls `back` until that returns false. It is in calls_back.c.
    static native void relay();

    static boolean back() {
        sink = spin(sink);
        return now() < ms * 1000000;
    }

    long field;

    native long peek();

    static final RuntimeException FAILURE = new RuntimeException();

    static void fail(int depth) {
        if (depth == 0) throw FAILURE;
        fail(depth - 1);
    }

    static void exceptions() {
        for (int turn = 0; turn < 100; turn++) {
            try {
                fail(8);
            } catch (RuntimeException error) {
                sink++;
            }
        }
    }

    static MethodHandle handle;

    static void handles() throws Throwable {
        if (handle == null)
            handle = MethodHandles.lookup().findStatic(
                Shapes.class, "a", MethodType.methodType(long.class, long.class));
        for (int turn = 0; turn < 1000; turn++) sink = (long) handle.invokeExact(sink);
    }

    // Old objects come to point to new ones, which keeps a collector's barriers busy.
    static final Object[][] KEPT = new Object[100000][];

    static void allocate() {
        for (int turn = 0; turn < 1000; turn++) {
            int place = (int) Math.floorMod(++sink * 7919, (long) KEPT.length);
            Object[] other = KEPT[place / 2];
            KEPT[place] = new Object[] {new long[turn % 50], other == null ? null : other[0]};
        }
    }

    static long now() { return THREADS.getCurrentThreadCpuTime(); }

    public void run() {
        try {
            if (mode.equals("initialise")) initialise();
            if (mode.equals("deoptimise")) deoptimise();
            if (mode.startsWith("jni")) System.load(new File("calls_back.so").getAbsolutePath());
            if (mode.equals("jni")) relay();
            while (now() < ms * 1000000) {
                if (mode.equals("calls")) calls();
                if (mode.equals("intrinsics")) intrinsics();
                if (mode.equals("fill")) fill();
                if (mode.equals("lambda")) lambda();
                if (mode.equals("exceptions")) exceptions();
                if (mode.equals("jni-field")) peek();
                if (mode.equals("handles")) handles();
                if (mode.equals("allocate")) allocate();
            }
        } catch (Throwable error) {
            error.printStackTrace();
            System.exit(1);
        }
    }

    public static void main(String[] arguments) throws Exception {
        ms = Long.parseLong(arguments[0]);
        for (String each : Arrays.copyOfRange(arguments, 1, arguments.length)) {
            mode = each;
            Thread thread = new Thread(new Shapes(), mode);
            thread.start();
            thread.join();
        }
    }
}
