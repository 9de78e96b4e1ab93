package minikafka;

import java.io.IOException;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;

/** Reads the flags, and starts the server. */
public final class Main {
    private Main() {}

    public static void main(String[] arguments) throws IOException {
        Map<String, String> flags = new HashMap<>();
        for (int i = 0; i + 1 < arguments.length; i += 2) {
            flags.put(arguments[i], arguments[i + 1]);
        }
        int port = Integer.parseInt(flags.getOrDefault("--port", "9092"));
        Path dataDirectory = Path.of(flags.getOrDefault("--data-dir", "data"));
        // From stage 19 on, there are also --node-id and --peers.

        System.out.println("port " + port + ", data in " + dataDirectory);
        new KafkaServer(port).serve();
    }
}
