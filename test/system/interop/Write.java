import module java.base;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

byte[] bytes(String field) {
  return field.equals("null") ? null : HexFormat.of().parseHex(field);
}

/** Sends a record for each line of the input: topic,timestamp,key,value and each header's name,value. Bytes are in hex. */
void main(String[] args) throws Exception {
  Map<String, Object> config = Map.of("bootstrap.servers", args[0]);
  try (var producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer())) {
    var sends = new ArrayList<Future<?>>();
    for (String line; (line = IO.readln()) != null; ) {
      var fields = line.split(",", -1);
      var record = new ProducerRecord<>(fields[0], 0, Long.valueOf(fields[1]), bytes(fields[2]), bytes(fields[3]));
      for (int at = 4; at < fields.length; at += 2) {
        record.headers().add(new String(bytes(fields[at]), StandardCharsets.UTF_8), bytes(fields[at + 1]));
      }
      sends.add(producer.send(record));
    }
    for (var send : sends) send.get();
  }
}
