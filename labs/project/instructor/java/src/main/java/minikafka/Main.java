package minikafka;

import java.io.IOException;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;

/** Reads the flags, recovers the data directory, and starts the server. */
public final class Main {
    private Main() {}

    public static void main(String[] arguments) {
        Map<String, String> flags = new HashMap<>();
        for (int i = 0; i + 1 < arguments.length; i += 2) {
            flags.put(arguments[i], arguments[i + 1]);
        }
        int port = Integer.parseInt(flags.getOrDefault("--port", "9092"));
        Path dataDirectory = Path.of(flags.getOrDefault("--data-dir", "data")).toAbsolutePath();

        System.out.println("port " + port + ", data in " + dataDirectory);
        try {
            new KafkaServer(port, new KafkaBroker(dataDirectory)).serve();
        } catch (IOException error) {
            System.err.println("the broker cannot run: " + error);
            System.exit(1);
        }
    }
}
