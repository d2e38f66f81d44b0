// Consume runs one member of a consumer group until SIGINT or SIGTERM, and prints what it handles.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/IBM/sarama"
)

type printer struct{}

func (printer) Setup(session sarama.ConsumerGroupSession) error {
	log.Println("claimed", session.Claims())
	return nil
}

func (printer) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for {
		select {
		case message, ok := <-claim.Messages():
			if !ok {
				return nil
			}
			fmt.Println(message.Partition, message.Offset)
			session.MarkMessage(message, fmt.Sprint("go after ", message.Offset))
		case <-session.Context().Done():
			return nil
		}
	}
}

func (printer) Cleanup(sarama.ConsumerGroupSession) error {
	log.Println("released")
	return nil
}

func main() {
	brokers := flag.String("brokers", "localhost:9092", "addresses, separated by commas")
	groupID := flag.String("group", "billing", "the consumer group")
	topic := flag.String("topic", "orders", "the topic to read")
	assignor := flag.String("assignor", "cooperative-sticky", "cooperative-sticky or range")
	flag.Parse()

	strategy, ok := map[string]sarama.BalanceStrategy{
		"cooperative-sticky": sarama.NewBalanceStrategyCooperativeSticky(),
		"range":              sarama.NewBalanceStrategyRange(),
	}[*assignor]
	if !ok {
		log.Fatalf("unknown assignor %q", *assignor)
	}

	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	// An offset that is out of range must not be reset in silence.
	config.Consumer.Group.ResetInvalidOffsets = false
	config.Consumer.Group.Heartbeat.Interval = 500 * time.Millisecond
	config.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{strategy}

	group, err := sarama.NewConsumerGroup(strings.Split(*brokers, ","), *groupID, config)
	if err != nil {
		log.Fatal(err)
	}
	defer group.Close()

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	// Consume returns when its session ends, so the caller rejoins.
	for ctx.Err() == nil {
		if err := group.Consume(ctx, []string{*topic}, printer{}); err != nil && ctx.Err() == nil {
			log.Fatal(err)
		}
	}
}
