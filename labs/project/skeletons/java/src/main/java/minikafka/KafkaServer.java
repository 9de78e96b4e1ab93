package minikafka;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;

/** Serves one client at a time, and takes every line for a PING. That passes stage 1, and no other. */
public final class KafkaServer {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final int BACKLOG = 128;

    private final int port;

    public KafkaServer(int port) {
        this.port = port;
    }

    public void serve() throws IOException {
        try (ServerSocket listener = new ServerSocket(port, BACKLOG, InetAddress.getByName("127.0.0.1"))) {
            while (true) {
                try (Socket client = listener.accept()) {
                    handle(client);
                } catch (IOException error) {
                    System.out.println("a client went away: " + error.getMessage());
                }
            }
        }
    }

    private void handle(Socket client) throws IOException {
        client.setTcpNoDelay(true);
        BufferedReader requests = new BufferedReader(new InputStreamReader(client.getInputStream(), UTF_8));
        OutputStream replies = client.getOutputStream();
        for (String line = requests.readLine(); line != null; line = requests.readLine()) {
            replies.write((answer(line) + "\n").getBytes(UTF_8));
        }
    }

    private String answer(String request) throws IOException {
        return "OK " + JSON.writeValueAsString(JSON.createObjectNode());
    }
}
