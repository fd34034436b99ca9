// Has javac compile the file that it is given, again and again.
import javax.tools.ToolProvider;

public class Recompile {
    public static void main(String[] arguments) {
        while (ToolProvider.getSystemJavaCompiler().run(null, null, null, "-d", "/tmp", arguments[0]) == 0)
            System.out.println("compiled");
    }
}
