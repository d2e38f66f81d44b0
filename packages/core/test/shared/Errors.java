import org.apache.kafka.common.errors.RetriableException;

/** Prints each of Kafka's error codes, its name, and whether Kafka counts it as retriable. */
void main() {
  for (var error : org.apache.kafka.common.protocol.Errors.values()) {
    IO.println(error.code() + " " + error.name() + " " + (error.exception() instanceof RetriableException));
  }
}
