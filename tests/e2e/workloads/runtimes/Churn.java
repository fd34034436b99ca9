// Loads, runs and drops two classes in turn, so that the code of each takes the other's place.
// Each runs on a thread of its own name. Usage: Churn TURNS MILLISECONDS.
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Path;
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
        try (var loader = new URLClassLoader(new URL[] {Path.of(".").toUri().toURL()}, null)) {
            var type = loader.loadClass(isA ? "Churn$A" : "Churn$B");
            var code = (LongConsumer) type.getConstructor().newInstance();
            long end = System.nanoTime() + ms * 1000000;
            var thread = new Thread(() -> code.accept(end), isA ? "A" : "B");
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
