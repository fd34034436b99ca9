// Loads, runs and drops two classes in turn, so that the code of each takes the other's place.
// Each runs on a thread of its own name. Usage: Churn TURNS MILLISECONDS.
import java.io.File;
import java.net.URL;
import java.net.URLClassLoader;
import java.util.function.LongConsumer;

public class Churn {
    public static class A implements LongConsumer {
        public void accept(long end) {
            while (System.nanoTime() < end) continue;
        }
    }

    public static class B implements LongConsumer {
        public void accept(long end) {
            while (System.nanoTime() < end) continue;
        }
    }

    static void turn(boolean isA, long ms) throws Exception {
        URL[] path = {new File(".").toURI().toURL()};
        try (URLClassLoader loader = new URLClassLoader(path, null)) {
            Class<?> type = loader.loadClass(isA ? "Churn$A" : "Churn$B");
            LongConsumer code = (LongConsumer) type.getConstructor().newInstance();
            long end = System.nanoTime() + ms * 1000000;
            Thread thread = new Thread(() -> code.accept(end), isA ? "A" : "B");
            thread.start();
            thread.join();
        }
    }

    public static void main(String[] arguments) throws Exception {
        for (int turn = 0; turn < Integer.parseInt(arguments[0]); turn++) {
            turn(turn % 2 == 0, Long.parseLong(arguments[1]));
            System.gc();
        }
    }
}
