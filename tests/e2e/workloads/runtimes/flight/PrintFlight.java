// Prints each sample of a flight recording: its time since the epoch in nanoseconds, and its methods
// from the innermost on. `jfr print` gives only milliseconds. It needs Java 11, unlike the others.
// Usage: java PrintFlight.java FILE
import java.nio.file.Path;
import jdk.jfr.consumer.RecordedEvent;
import jdk.jfr.consumer.RecordedFrame;
import jdk.jfr.consumer.RecordingFile;

public class PrintFlight {
    public static void main(String[] arguments) throws Exception {
        for (RecordedEvent event : RecordingFile.readAllEvents(Path.of(arguments[0]))) {
            if (!event.getEventType().getName().equals("jdk.ExecutionSample")) continue;
            StringBuilder line = new StringBuilder();
            line.append(event.getStartTime().getEpochSecond() * 1000000000
                        + event.getStartTime().getNano());
            for (RecordedFrame frame : event.getStackTrace().getFrames())
                line.append(' ').append(frame.getMethod().getType().getName()).append('.')
                    .append(frame.getMethod().getName());
            System.out.println(line);
        }
    }
}
