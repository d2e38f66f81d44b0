import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;

/** Commits offset 0 of partition 0. Arguments: brokers, group, topic, metadata. */
class Commit {
  public static void main(String[] args) throws Exception {
    try (var admin = Admin.create(Map.of("bootstrap.servers", args[0]))) {
      var offsets = Map.of(new TopicPartition(args[2], 0), new OffsetAndMetadata(0, args[3]));
      admin.alterConsumerGroupOffsets(args[1], offsets).all().get();
    }
  }
}
