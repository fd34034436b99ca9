// Threads that wait in different ways, beneath methods that have been compiled and inlined.
// It prints "ready" once all wait, and ends when it has read a line.
import java.util.concurrent.Semaphore;

public class Parked {
    static final Object HELD = new Object(), SILENT = new Object();

    static void block(String how) throws Exception {
        if (how.equals("sleeps")) Thread.sleep(1000000);
        if (how.equals("parks")) new Semaphore(0).acquire();
        if (how.equals("waits")) synchronized (SILENT) { SILENT.wait(); }
        if (how.equals("locks")) synchronized (HELD) { HELD.notify(); }
    }

    static void inner(String how) throws Exception { block(how); }

    static void outer(String how) throws Exception { inner(how); }

    static void serve(String how) {
        try {
            for (int turn = 0; turn <= 1000; turn++) outer(turn == 1000 ? how : "");
        } catch (Exception error) {
            throw new RuntimeException(error);
        }
    }

    static void start(String how, Thread.State state) throws Exception {
        Thread thread = new Thread(how) {
            public void run() { serve(how); }
        };
        thread.setDaemon(true);
        thread.start();
        while (thread.getState() != state) Thread.sleep(5);
    }

    public static void main(String[] arguments) throws Exception {
        // Like most JVMs that have run for long, it has unloaded a class.
        Churn.turn(true, 1);
        System.gc();
        synchronized (HELD) {
            start("sleeps", Thread.State.TIMED_WAITING);
            start("parks", Thread.State.WAITING);
            start("waits", Thread.State.WAITING);
            start("locks", Thread.State.BLOCKED);
            System.out.println("ready");
            System.in.read();
        }
    }
}
