package minikafka;

import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;

/** Accepts connections, and gives each a thread of its own. */
public final class KafkaServer {
    private static final int BACKLOG = 512;

    private final int port;
    private final KafkaBroker broker;

    KafkaServer(int port, KafkaBroker broker) {
        this.port = port;
        this.broker = broker;
    }

    public void serve() throws IOException {
        try (ServerSocket listener = new ServerSocket()) {
            listener.setReuseAddress(true);
            listener.bind(new InetSocketAddress("127.0.0.1", port), BACKLOG);
            while (true) {
                Socket client = listener.accept();
                new Thread(new ClientConnection(client, broker), "client-" + client.getPort()).start();
            }
        }
    }
}
