// Produce sends a message for each line of its input, a key in hex, and prints the partition that Sarama chose.
//
// Usage: produce brokers topic
package main

import (
	"bufio"
	"encoding/hex"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/IBM/sarama"
)

func main() {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true
	producer, err := sarama.NewSyncProducer(strings.Split(os.Args[1], ","), config)
	if err != nil {
		log.Fatal(err)
	}
	defer producer.Close()

	var messages []*sarama.ProducerMessage
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		key, err := hex.DecodeString(lines.Text())
		if err != nil {
			log.Fatal(err)
		}
		messages = append(messages, &sarama.ProducerMessage{Topic: os.Args[2], Key: sarama.ByteEncoder(key)})
	}
	if err := producer.SendMessages(messages); err != nil {
		log.Fatal(err)
	}
	for _, message := range messages {
		fmt.Println(message.Partition)
	}
}
