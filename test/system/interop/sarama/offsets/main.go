// Offsets prints a group's commit for partition 0 of a topic as Sarama reads it, in JSON.
//
// Usage: offsets brokers group topic
package main

import (
	"encoding/json"
	"log"
	"os"
	"strings"

	"github.com/IBM/sarama"
)

func main() {
	admin, err := sarama.NewClusterAdmin(strings.Split(os.Args[1], ","), sarama.NewConfig())
	if err != nil {
		log.Fatal(err)
	}
	defer admin.Close()

	topic := os.Args[3]
	response, err := admin.ListConsumerGroupOffsets(os.Args[2], map[string][]int32{topic: {0}})
	if err != nil {
		log.Fatal(err)
	}
	if err := json.NewEncoder(os.Stdout).Encode(response.GetBlock(topic, 0)); err != nil {
		log.Fatal(err)
	}
}
