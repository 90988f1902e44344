import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicReferenceArray;

/** Serves requests that each make garbage, and replace one of the orders that it keeps. */
public class Service {
    static final AtomicReferenceArray<String> KEPT = new AtomicReferenceArray<>(20_000);
    static final String PAGE = "p".repeat(4096) + "\n";

    public static void main(String[] args) throws IOException {
        try (ServerSocket server = new ServerSocket(8000)) {
            while (true) {
                Socket socket = server.accept();
                new Thread(() -> serve(socket)).start();
            }
        }
    }

    static void serve(Socket socket) {
        try (socket) {
            socket.setTcpNoDelay(true);
            BufferedReader in = new BufferedReader(new InputStreamReader(socket.getInputStream()));
            for (String line = in.readLine(); line != null; line = in.readLine()) {
                if (line.isEmpty()) {
                    socket.getOutputStream().write(reply());
                }
            }
        } catch (IOException e) {
            e.printStackTrace();
        }
    }

    static byte[] reply() {
        ThreadLocalRandom random = ThreadLocalRandom.current();
        Map<String, Integer> order = new TreeMap<>();
        for (int i = 0; i < 20; i++) {
            order.put("product-" + random.nextLong(), random.nextInt(10));
        }
        KEPT.set(random.nextInt(KEPT.length()), order.toString());
        return ("HTTP/1.1 200 OK\r\nContent-Length: " + PAGE.length() + "\r\n\r\n" + PAGE).getBytes();
    }
}
