// Has javac compile the same files twice, and then for this much of its thread's CPU time.
// Usage: Compile MILLISECONDS ARGUMENT...
import java.lang.management.ManagementFactory;
import java.util.Arrays;

public class Compile {
    static void compile(String[] words) {
        if (javax.tools.ToolProvider.getSystemJavaCompiler().run(null, null, null, words) != 0)
            System.exit(1);
    }

    static long now() { return ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime(); }

    static void measured(String[] words, long ms) {
        for (long end = now() + ms * 1000000; now() < end;) compile(words);
    }

    public static void main(String[] arguments) {
        String[] words = Arrays.copyOfRange(arguments, 1, arguments.length);
        compile(words);
        compile(words);
        measured(words, Long.parseLong(arguments[0]));
    }
}
