// Write sends a record for each line of its input: topic,timestamp,key,value and each header's name,value. Bytes are in hex.
//
// Usage: write brokers
package main

import (
	"encoding/hex"
	"io"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/IBM/sarama"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func bytes(field string) []byte {
	if field == "null" {
		return nil
	}
	return append([]byte{}, must(hex.DecodeString(field))...)
}

func main() {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true
	producer := must(sarama.NewSyncProducer(strings.Split(os.Args[1], ","), config))
	defer producer.Close()

	for line := range strings.FieldsSeq(string(must(io.ReadAll(os.Stdin)))) {
		fields := strings.Split(line, ",")
		message := &sarama.ProducerMessage{
			Topic:     fields[0],
			Timestamp: time.UnixMilli(must(strconv.ParseInt(fields[1], 10, 64))),
			Key:       sarama.ByteEncoder(bytes(fields[2])),
			Value:     sarama.ByteEncoder(bytes(fields[3])),
		}
		for at := 4; at < len(fields); at += 2 {
			message.Headers = append(message.Headers, sarama.RecordHeader{Key: bytes(fields[at]), Value: bytes(fields[at+1])})
		}
		if _, _, err := producer.SendMessage(message); err != nil {
			log.Fatal(err)
		}
	}
}
