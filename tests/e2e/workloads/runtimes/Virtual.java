// A virtual thread that works deep in its stack, at first without a pause and then between yields.
// Usage: Virtual ROUNDS. It needs Java 21, and compiles with any.
public class Virtual {
    static volatile long sink;

    static void spin() {
        long value = sink;
        for (int turn = 0; turn < 200000; turn++) value += turn ^ value;
        sink = value;
    }

    static void steady() { spin(); }

    static void resumed() {
        Thread.yield();
        spin();
    }

    static void descend(int depth, boolean yields) {
        if (depth > 1) descend(depth - 1, yields);
        else if (yields) resumed();
        else steady();
    }

    static void task(int rounds) {
        for (int round = 0; round < 2 * rounds; round++) descend(200, round >= rounds);
    }

    public static void main(String[] arguments) throws Exception {
        Runnable task = () -> task(Integer.parseInt(arguments[0]));
        ((Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, task))
            .join();
    }
}
