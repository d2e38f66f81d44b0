// A producer and a group of round-robin members on one topic. With more members than partitions, some stand by.
import { type Claim, ConsumerGroup, Handler, type Session, WakeUp } from "@effect-sarama/consumer"
import { Admin, Partition, Producer } from "@effect-sarama/core"
import { Cause, Console, Deferred, Effect, Exit, Fiber, Layer, Schedule, Stream } from "effect"
import { ClusterLive } from "./support/cluster.ts"
import { labFlags } from "./support/labFlags.ts"

const flags = labFlags()
const topic = "lab"
const groupId = "lab"

const place = (at: Partition.PartitionOffset): string => `${Partition.label(at)}@${at.offset}`
const produced: Array<string> = []
const deliveries = new Map<string, number>()

class Logging implements Handler.Lifecycle {
  readonly name: string

  constructor(name: string) {
    this.name = name
  }

  setup(session: Session.Session) {
    return Effect.log(
      `${this.name} setup: ${session.claims.map(Partition.label).join(", ") || "no claims, standing by"}`
    )
  }

  consumeClaim(session: Session.Session, claim: Claim.Claim) {
    return Stream.runForEach(claim.messages, (message) => {
      deliveries.set(place(message), (deliveries.get(place(message)) ?? 0) + 1)
      return Effect.andThen(
        Effect.log(`${this.name} got ${place(message)}: ${JSON.stringify(message.value?.toString())}`),
        session.markMessage(message)
      )
    })
  }

  cleanup(session: Session.Session) {
    return Effect.flatMap(session.done, (cause) => Effect.log(`${this.name} cleanup: ${cause._tag}`))
  }
}

const member = (name: string) =>
  ConsumerGroup.make({
    groupId,
    assignor: "roundrobin",
    initialOffset: "earliest",
    heartbeatInterval: "500 millis"
  }).pipe(
    Effect.flatMap((group) => group.consume([topic], Handler.make(new Logging(name)))),
    Effect.scoped
  )

const signalled = Deferred.makeUnsafe<void>()
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => Deferred.doneUnsafe(signalled, Effect.void))

const produce = Effect.gen(function* () {
  const producer = yield* Producer.make()
  while (produced.length < flags.messages) {
    const record = { topic, key: `key-${produced.length}`, value: `message ${produced.length}` }
    // A send that has begun is counted, so it is not interrupted.
    yield* Effect.uninterruptible(Effect.map(producer.send(record), (at) => produced.push(place(at))))
    yield* Effect.sleep("200 millis")
  }
}).pipe(Effect.scoped)

const consumed = (): number => produced.filter((at) => deliveries.has(at)).length

const catchUp = Effect.sync(consumed).pipe(
  Effect.repeat({ until: (count) => count === produced.length, schedule: Schedule.spaced("20 millis") }),
  Effect.timeoutOrElse({ duration: "1 minute", orElse: () => Effect.fail("The members did not catch up in a minute.") })
)

const lab = Effect.gen(function* () {
  const admin = yield* Admin.make
  const created = yield* admin.ensureTopic({ name: topic, partitions: flags.partitions })
  yield* Effect.log(created ? `Created ${topic} with ${flags.partitions} partitions.` : `Using ${topic} as it is.`)
  if (created && flags.cleanExit) yield* Effect.addFinalizer(() => Effect.orDie(admin.deleteTopic(topic)))

  const names = Array.from({ length: flags.consumers }, (_, index) => `member-${index + 1}`)
  const members = yield* Effect.forkScoped(Effect.forEach(names, member, { concurrency: "unbounded" }))
  const traffic = Effect.raceAllFirst([produce, Deferred.await(signalled), Effect.sleep(flags.seconds * 1000)])
  yield* Effect.raceFirst(Effect.andThen(traffic, catchUp), Fiber.join(members))
}).pipe(Effect.scoped)

const KafkaLive = flags.wakeUp ? WakeUp.layer().pipe(Layer.provide(ClusterLive)) : ClusterLive

const summary = Effect.suspend(() => {
  const repeated = [...deliveries.values()].reduce((sum, count) => sum + count - 1, 0)
  return Console.log(`produced ${produced.length}, consumed ${consumed()}, repeated ${repeated}`)
})

const exit = await Effect.runPromiseExit(lab.pipe(Effect.provide(KafkaLive), Effect.andThen(summary)))
if (Exit.isFailure(exit)) {
  console.error(
    Cause.prettyErrors(exit.cause)
      .map((error) => error.message)
      .join("\n")
  )
  process.exitCode = 1
}
