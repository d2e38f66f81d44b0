// One run of Sarama in the comparison. The Job that it takes and the Result that it prints are in ../compare/tally.ts.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/IBM/sarama"
)

type job struct {
	Broker, Topic, GroupID, Work string
	LimitMs                      int
	Log                          struct{ Messages, Partitions int64 }
	WarmUp                       struct{ Ms, Messages int64 }
	Config                       struct{ FetchBytes, ChannelSize int }
}

// A moment is one end of the timed span.
type moment struct {
	once  sync.Once
	at    time.Time
	cpuMs float64
	total int64
}

type tally struct {
	job
	first           sync.Once
	start, end      moment
	isOver          atomic.Bool
	claims          sync.WaitGroup
	counts          []int64
	total, checksum atomic.Int64
}

// Claims add to the total in steps, so that they share no memory that is written for each message.
const step = 100

func usage() (cpuMs float64, peakBytes int64) {
	var used syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &used); err != nil {
		log.Fatal(err)
	}
	cpuMs = float64(used.Utime.Nano()+used.Stime.Nano()) / 1e6
	// On Linux, Maxrss starts at the size of the parent process.
	status, _ := os.ReadFile("/proc/self/status")
	if _, rest, found := strings.Cut(string(status), "VmHWM:"); found {
		fmt.Sscan(rest, &peakBytes)
		return cpuMs, peakBytes * 1024
	}
	return cpuMs, used.Maxrss
}

func (*tally) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*tally) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (t *tally) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	var count, checksum int64
	share := t.Log.Messages / t.Log.Partitions
	for message := range claim.Messages() {
		if count == 0 {
			t.first.Do(func() { time.AfterFunc(time.Duration(t.WarmUp.Ms)*time.Millisecond, t.startTiming) })
		}
		key, value := message.Key, message.Value
		checksum += int64(len(key) + int(key[len(key)-1]) + len(value) + int(value[len(value)-3]))
		session.MarkMessage(message, "")
		if count++; count%step == 0 && t.total.Add(step) == t.WarmUp.Messages {
			t.startTiming()
		}
		if count == share || t.isOver.Load() {
			break
		}
	}
	t.counts[claim.Partition()] = count
	t.checksum.Add(checksum)
	t.claims.Done()
	// Returning would end the session, and a full channel would hold up the other partitions.
	for range claim.Messages() {
	}
	return nil
}

func (t *tally) note(m *moment) {
	m.once.Do(func() {
		m.at, m.total = time.Now(), t.total.Load()
		m.cpuMs, _ = usage()
	})
}

func (t *tally) startTiming() {
	t.note(&t.start)
	time.AfterFunc(time.Duration(t.LimitMs)*time.Millisecond, func() {
		t.note(&t.end)
		t.isOver.Store(true)
	})
}

func main() {
	var t tally
	if err := json.Unmarshal([]byte(os.Args[1]), &t.job); err != nil {
		log.Fatal(err)
	}
	if t.Work != "read" {
		log.Fatalf("this program only reads keys and values, and cannot do %q", t.Work)
	}
	t.counts = make([]int64, t.Log.Partitions)
	t.claims.Add(len(t.counts))

	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	if t.Config.FetchBytes > 0 {
		config.Consumer.Fetch.Default = int32(t.Config.FetchBytes)
		config.ChannelBufferSize = t.Config.ChannelSize
	}
	group, err := sarama.NewConsumerGroup([]string{t.Broker}, t.GroupID, config)
	if err != nil {
		log.Fatal(err)
	}
	go func() { log.Fatal("the session ended: ", group.Consume(context.Background(), []string{t.Topic}, &t)) }()

	t.claims.Wait()
	t.note(&t.end)
	_, peakBytes := usage()
	json.NewEncoder(os.Stdout).Encode(map[string]any{
		"elapsedMs":     t.end.at.Sub(t.start.at).Seconds() * 1000,
		"timedMessages": t.end.total - t.start.total,
		"cpuMs":         t.end.cpuMs - t.start.cpuMs,
		"counts":        t.counts,
		"checksum":      t.checksum.Load(),
		"peakBytes":     peakBytes,
	})
}
