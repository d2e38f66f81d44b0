/** What every conformance test works with: a cluster that is passed in, and members whose states it can wait for. */
import { ConsumerGroup, type GroupEvent, Handler, type Session } from "@effect-sarama/consumer"
import { Admin, Kafka, KafkaError, type Message, Partition, Producer } from "@effect-sarama/core"
import type * as Port from "@effect-sarama/core/Port"
import { assert, it } from "@effect/vitest"
import { Cause, Effect, Exit, Fiber, type Layer, Logger, Metric, type Scope, Stream } from "effect"
import { TestClock } from "effect/testing"
import { randomUUID } from "node:crypto"

/** A cluster to run the suite on. */
export interface Target<R = never> {
  readonly layer: Layer.Layer<Kafka.Kafka | R, unknown>
  /** Removes a member from its group behind its back. It runs with the services of `layer`. */
  readonly evict: (groupId: string, memberId: string) => Effect.Effect<void, unknown, any>
  /** What an older broker does not have. */
  readonly lacks?: ReadonlyArray<string>
  /** Time jumps ahead whenever all fibers wait, so members keep their default timings. */
  readonly virtualTime?: boolean
}

export const protocols = [
  { name: "eager", options: { assignor: "range" }, reported: { protocol: "classic", assignor: "range" } },
  { name: "cooperative", options: {}, reported: { protocol: "classic", assignor: "cooperative-sticky" } },
  { name: "KIP-848", options: { protocol: "consumer" }, reported: { protocol: "consumer", assignor: "uniform" } }
] as const
export type Protocol = (typeof protocols)[number]

export const range = (count: number, from = 0) => Array.from({ length: count }, (_, index) => from + index)

export const unique = (prefix: string) => `${prefix}-${randomUUID().slice(0, 13)}`

/** Waits for a state, and gives it. */
export const until = <A, E = never, R = never>(what: string, state: (() => A) | Effect.Effect<A, E, R>) =>
  Effect.gen(function* () {
    while (true) {
      const value = Effect.isEffect(state) ? yield* state : state()
      if (value) return value
      yield* Effect.sleep(Effect.isEffect(state) ? 20 : 5)
    }
  }).pipe(Effect.timeoutOrElse({ duration: "50 seconds", orElse: () => Effect.die(`Never saw: ${what}`) }))

/** The `KafkaError` that an exit failed with. */
export const kafkaErrorOf = (exit: Exit.Exit<unknown, unknown>): KafkaError.KafkaError => {
  const error = Exit.isFailure(exit) ? Cause.squash(exit.cause) : exit
  assert(KafkaError.isKafkaError(error), `Expected a KafkaError, but got ${String(error)}`)
  return error
}

/** A group's series by name and attributes, such as `lag partition=0`. */
export const seriesOf = (groupId: string) =>
  Effect.map(Metric.snapshot, (metrics) =>
    Object.fromEntries(
      metrics.flatMap(({ attributes, id, state }) => {
        const { group, topic: _, ...rest } = attributes ?? {}
        const name = [id.replace("kafka_consumer_", ""), ...Object.entries(rest).map((pair) => pair.join("="))]
        return group === groupId ? [[name.join(" "), state as Record<string, any>]] : []
      })
    )
  )

/** Messages as handlers saw them. */
export class Seen {
  readonly messages: Array<Message.Message> = []
  readonly record = (message: Message.Message) => Effect.sync(() => void this.messages.push(message))
  readonly handler = Handler.eachMessage(this.record)
  offsets(partition = 0) {
    return this.messages.filter((message) => message.partition === partition).map((message) => message.offset)
  }
  get values() {
    return this.messages.map((message) => String(message.value).trim())
  }
  count(count: number) {
    return until(`${count} messages`, () => this.messages.length >= count)
  }
}

/** A `consumeClaim` that marks each message after `work`. */
export const marking =
  <E = never, R = never>(work: (message: Message.Message) => Effect.Effect<unknown, E, R> = () => Effect.void) =>
  (session: Session.Session, claim: { readonly messages: Stream.Stream<Message.Message> }) =>
    Stream.runForEach(claim.messages, (message) => Effect.andThen(work(message), session.markMessage(message)))

type Events = GroupEvent.GroupEvent
type JoinOptions = Partial<ConsumerGroup.Options> & {
  readonly topics?: ConsumerGroup.Topics
  /** Changes the port for this member alone, to inject faults. */
  readonly via?: (port: Port.Port) => Port.Port
}

const makeWorld = Effect.fnUntraced(function* (
  target: Target,
  partitions: number,
  logs: Array<string>,
  protocol?: Protocol
) {
  const admin = yield* Admin.make
  const producer = yield* Producer.make()
  const port = yield* Kafka.Kafka
  const groupId = unique("group")
  const createTopic = (count: number, name = unique("topic")) =>
    Effect.as(admin.ensureTopic({ name, partitions: count }), name)
  const topic = yield* createTopic(partitions)

  const join = Effect.fnUntraced(function* <E, R>(handler: Handler.Handler<E, R>, options: JoinOptions = {}) {
    const { topics = [topic], via = (same: Port.Port) => same, ...rest } = options
    const chosen = { ...protocol?.options, ...rest }
    const quick = { maxWait: 100, heartbeatInterval: chosen.protocol === "consumer" ? undefined : 200 }
    const viaPort = Effect.provideService(Kafka.Kafka, via(port))
    const group = yield* ConsumerGroup.make({
      groupId,
      ...(!target.virtualTime && quick),
      ...chosen
    } as ConsumerGroup.Options).pipe(viaPort)
    const log: Array<Events> = []
    yield* Effect.forkScoped(
      Stream.runForEach(group.events, (event) => Effect.sync(() => log.push(event))),
      {
        startImmediately: true
      }
    )
    const fiber = yield* Effect.forkScoped(viaPort(group.consume(topics, handler)))
    const events = <Tag extends Events["_tag"]>(tag: Tag) =>
      log.filter((event): event is Extract<Events, { _tag: Tag }> => event._tag === tag)
    const stop = Effect.andThen(Fiber.interrupt(fiber), Fiber.await(fiber))
    return {
      group,
      fiber,
      log,
      events,
      /** Interrupts `consume`, and gives its exit. */
      exitOnStop: stop,
      /** Interrupts `consume`, which must end with no failure. */
      stop: Effect.map(stop, (exit) =>
        assert(Exit.isFailure(exit) && Cause.hasInterruptsOnly(exit.cause), `consume failed: ${String(exit)}`)
      ),
      error: Effect.map(Fiber.await(fiber), kafkaErrorOf),
      claims: Effect.map(group.status, (status) => status.claims)
    }
  })

  const describeGroup = Effect.eventually(admin.describeGroup(groupId))

  /** Waits until the members run sessions for `total` partitions as the broker has shared them out; gives each one's. */
  const settle = Effect.fnUntraced(function* (
    members: ReadonlyArray<{ readonly group: ConsumerGroup.ConsumerGroup }>,
    total = partitions
  ) {
    const shares = Effect.gen(function* () {
      const statuses = yield* Effect.forEach(members, ({ group }) => group.status)
      assert.notInclude(
        statuses.map(({ state }) => state),
        "failed"
      )
      const owned = statuses.map((status) => status.claims.map(Partition.label))
      if (statuses.some(({ state }) => state !== "running") || owned.flat().length !== total) return undefined
      const sizes = owned.map((share) => share.length)
      if (Math.min(...sizes) === 0 && Math.max(...sizes) > 1) return undefined
      const group = yield* describeGroup
      const theirs = group.members.map((member) =>
        member.assignment.toSorted(Partition.compare).map(Partition.label).join()
      )
      const agree =
        theirs.toSorted().join(";") ===
        owned
          .map((share) => share.join())
          .toSorted()
          .join(";")
      if (group.state !== "Stable" || !agree) return undefined
      if (protocol) assert.deepStrictEqual({ protocol: group.protocol, assignor: group.assignor }, protocol.reported)
      return statuses.map((status) => status.claims.map((claim) => claim.partition))
    })
    return yield* until(`${members.length} members with ${total} partitions`, shares)
  })

  const committed = Effect.map(admin.committedOffsets(groupId), (offsets) =>
    Object.fromEntries(offsets.filter((at) => at.topic === topic).map((at) => [at.partition, at.offset]))
  )

  return {
    admin,
    producer,
    groupId,
    topic,
    /** Lines logged at Info and above. */
    logs,
    lacks: (feature: "KIP-848" | "topic ids") => target.lacks?.includes(feature) ?? false,
    createTopic,
    join,
    settle,
    describeGroup,
    at: (partition: number) => ({ topic, partition }),
    /** Writes `count` messages to each of the partitions. */
    produce: (count: number, to = range(partitions), value: Producer.Data = "x") =>
      producer.sendAll(range(count).flatMap(() => to.map((partition) => ({ topic, partition, value })))),
    /** The group's offsets in the topic, by partition. */
    committed,
    committedReaches: (expected: Record<number, number>) =>
      until(
        `commits at ${JSON.stringify(expected)}`,
        Effect.map(committed, (offsets) => Object.entries(expected).every(([key, offset]) => offsets[key] === offset))
      ),
    /** The metadata of partition 0 as the broker has it. */
    storedMetadata: Effect.flatMap(port.admin, (raw) => raw.committed(groupId, [{ topic, partition: 0 }])).pipe(
      Effect.map(([commit]) => commit!.metadata),
      Effect.scoped
    ),
    /** Commits to partition 0 of the empty group, with no check and no marker. */
    commitAsAnotherClient: (offset: number, metadata: string) =>
      Effect.flatMap(port.admin, (raw) =>
        Effect.retry(raw.setOffsets(groupId, [{ topic, partition: 0, offset, metadata }]), {
          while: (error) => error.isRetryable
        })
      ).pipe(Effect.scoped),
    /** Evicts the group's only member. */
    evict: Effect.flatMap(describeGroup, ({ members }) => target.evict(groupId, members[0]!.memberId)) as Effect.Effect<
      void,
      unknown
    >
  }
})

export type World = Effect.Success<ReturnType<typeof makeWorld>>
export type Member = Effect.Success<ReturnType<World["join"]>>

// `adjust` waits for the fibers that it wakes, so the test starts with a sleep. It stops waiting after
// `warningDelay` of real time, and the default second would make results depend on the machine's speed.
const inVirtualTime = <A, E, R>(test: Effect.Effect<A, E, R>) =>
  Effect.raceFirst(
    Effect.delay(test, 1),
    Effect.andThen(
      Effect.forEach(range(1800), () => TestClock.adjust("1 second"), { discard: true }),
      Effect.die("The test was still waiting after half an hour of virtual time.")
    )
  ).pipe(Effect.provide(TestClock.layer({ warningDelay: "1 minute" })))

type Body<Args extends Array<unknown>, R> = (
  world: World,
  ...args: Args
) => Generator<Effect.Effect<any, any, Kafka.Kafka | Scope.Scope | R>, void>

const expectUnsupported = Effect.fnUntraced(function* (world: World) {
  const error = yield* (yield* world.join(new Seen().handler)).error
  assert.strictEqual(error.reason._tag, "Unsupported")
  assert.include(error.message, 'protocol: "classic"')
})

/** Declares tests on a target, each with a topic of so many partitions and a group of its own. */
export const testsOn = <R = never>(target: Target<R>) => {
  const declare = (name: string, partitions: number, protocol: Protocol | undefined, body: Body<[], R>) =>
    it.live(
      name,
      () => {
        const logs: Array<string> = []
        const logger = Logger.make(({ logLevel, message }) => logs.push(`${logLevel} ${String(message)}`))
        return Effect.flatMap(makeWorld(target, partitions, logs, protocol), (world) =>
          protocol?.name === "KIP-848" && world.lacks("KIP-848")
            ? expectUnsupported(world)
            : Effect.gen(() => body(world))
        ).pipe(
          Effect.scoped,
          Effect.provide(target.layer),
          (test) => (target.virtualTime ? inVirtualTime(test) : test),
          Effect.provide(Logger.layer([logger])),
          Effect.onError(() => Effect.sync(() => console.log(logs.join("\n"))))
        )
      },
      90_000
    )
  return {
    test: (name: string, partitions: number, body: Body<[], R>) => declare(name, partitions, undefined, body),
    /** Runs under each protocol, which `settle` asserts that the broker reports. One that it lacks must be refused. */
    underEach: (
      name: string,
      partitions: number,
      body: Body<[Protocol], R>,
      among: ReadonlyArray<Protocol> = protocols
    ) => {
      for (const protocol of among)
        declare(`${name} (${protocol.name})`, partitions, protocol, (world) => body(world, protocol))
    }
  }
}

/** For `via`: changes the Member that a port makes. */
export const withMember =
  (change: (member: Port.Member) => Partial<Port.Member>) =>
  (port: Port.Port): Port.Port => ({
    ...port,
    member: (options) =>
      Effect.map(port.member(options), (member) => ({
        next: member.next,
        commit: (offsets) => member.commit(offsets),
        confirmOffsets: member.confirmOffsets,
        membership: member.membership,
        progress: member.progress,
        ...change(member)
      }))
  })

/** For `via`: changes the Admin that a port makes. */
export const withAdmin =
  (change: (admin: Port.Admin) => Partial<Port.Admin>) =>
  (port: Port.Port): Port.Port => ({
    ...port,
    admin: Effect.map(port.admin, (admin) => ({ ...admin, ...change(admin) }))
  })

/** For `via`: changes the Producer that a port makes. */
export const withProducer =
  (change: (producer: Port.Producer) => Partial<Port.Producer>) =>
  (port: Port.Port): Port.Port => ({
    ...port,
    producer: (options) => Effect.map(port.producer(options), (producer) => ({ ...producer, ...change(producer) }))
  })

export const timedOut = () => KafkaError.make({ _tag: "TimedOut", message: "No answer." })
