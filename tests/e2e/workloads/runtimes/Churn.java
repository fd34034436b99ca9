// Loads, runs and drops two classes in turn, so that the code of each takes the other's place.
// Each runs on a thread of its own name. Usage: Churn TURNS MILLISECONDS [pause].
// With `pause`, it waits for a line before and after.
import java.lang.management.ManagementFactory;
import java.net.URL;
import java.net.URLClassLoader;
import java.util.function.LongConsumer;

public class Churn {
    public static class A implements LongConsumer {
        long sum;

        public void accept(long nanoseconds) {
            while (ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime() < nanoseconds)
                for (int turn = 0; turn < 10000; turn++) sum += turn ^ sum;
        }
    }

    public static class B implements LongConsumer {
        long sum;

        public void accept(long nanoseconds) {
            while (ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime() < nanoseconds)
                for (int turn = 0; turn < 10000; turn++) sum += turn ^ sum;
        }
    }

    static void turn(boolean isA, long ms) throws Exception {
        URL[] path = {Churn.class.getProtectionDomain().getCodeSource().getLocation()};
        try (URLClassLoader loader = new URLClassLoader(path, null)) {
            Class<?> type = loader.loadClass(isA ? "Churn$A" : "Churn$B");
            LongConsumer code = (LongConsumer) type.getConstructor().newInstance();
            Thread thread = new Thread(() -> code.accept(ms * 1000000), isA ? "A" : "B");
            thread.start();
            thread.join();
        }
    }

    static void pause(String word) throws Exception {
        System.out.println(word);
        System.in.read();
    }

    public static void main(String[] arguments) throws Exception {
        if (arguments.length > 2) pause("ready");
        for (int turn = 0; turn < Integer.parseInt(arguments[0]); turn++) {
            turn(turn % 2 == 0, Long.parseLong(arguments[1]));
            System.gc();
        }
        if (arguments.length > 2) pause("done");
    }
}
