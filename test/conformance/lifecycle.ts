import { type Claim, ConsumerGroup, Consumers, Handler, type Session } from "@effect-sarama/consumer"
import { Kafka, KafkaError } from "@effect-sarama/core"
import { describe, expect } from "@effect/vitest"
import { Cause, Context, Deferred, Effect, Exit, Fiber, Layer, Scope, Stream } from "effect"
import {
  kafkaErrorOf,
  marking,
  range,
  Seen,
  type Target,
  testsOn,
  until,
  withAdmin,
  withMember
} from "../support/harness.ts"

export const lifecycle = (target: Target) => {
  const { test, underEach } = testsOn(target)

  describe("the order of a session", () => {
    underEach("runs setup, claims, finalizers, cleanup and the commit before it releases", 2, function* (world) {
      const steps: Array<string> = []
      const step = (name: string) => Effect.sync(() => void steps.push(name))
      const background = (name: string) => Effect.ensuring(Effect.never, step(name))
      const seen = new Seen()
      const handler = Handler.make({
        setup: () =>
          Effect.gen(function* () {
            yield* step("setup")
            yield* Effect.forkScoped(background("setup's fiber gone"), { startImmediately: true })
            yield* Effect.forkChild(background("setup's fiber gone"), { startImmediately: true })
            return "state"
          }),
        consumeClaim: (session, claim, state) =>
          Effect.gen(function* () {
            yield* step(`claim with ${state}`)
            yield* Effect.addFinalizer(() => Effect.andThen(Effect.sleep(20), step("claim gone")))
            yield* Effect.forkChild(background("claim gone"), { startImmediately: true })
            yield* marking(seen.record)(session, claim)
          }),
        cleanup: (session, state) => Effect.flatMap(session.done, ({ _tag }) => step(`cleanup of ${state} on ${_tag}`))
      })
      const via = withMember((member) => ({
        commit: (offsets) => Effect.andThen(member.commit(offsets), step("commit")),
        next: Effect.map(member.next, (event) =>
          event._tag === "Revoked" ? { ...event, release: Effect.andThen(step("release"), event.release) } : event
        )
      }))
      yield* world.produce(3)
      const first = yield* world.join(handler, { autoCommit: false, via })
      yield* seen.count(6)
      const second = yield* world.join(seen.handler)
      yield* world.settle([first, second])

      expect(steps.slice(0, 12)).toEqual([
        "setup",
        ...Array(2).fill("claim with state"),
        ...Array(4).fill("claim gone"),
        "cleanup of state on Rebalance",
        ...Array(2).fill("setup's fiber gone"),
        "commit",
        "release"
      ])
      expect(yield* world.committed).toEqual({ 0: 3, 1: 3 })
      expect(seen.messages).toHaveLength(6)
      expect(world.logs).toEqual([])
    })

    test("calls a class with its this, and gives a claim its real start", 1, function* (world) {
      class Counter implements Handler.Lifecycle {
        readonly reports: Array<unknown> = []
        consumeClaim(session: Session.Session, claim: Claim.Claim) {
          return marking((message) =>
            Effect.sync(() => this.reports.push([claim.initialOffset, message.offset, claim.highWaterMark]))
          )(session, claim)
        }
        cleanup(session: Session.Session) {
          return Effect.sync(() => this.reports.push(session.claims))
        }
      }
      yield* world.produce(4)
      yield* world.admin.deleteRecords([{ ...world.at(0), offset: 2 }])
      const counter = new Counter()
      const member = yield* world.join(Handler.make(counter))
      yield* until("both messages", () => counter.reports.length === 2)
      yield* member.stop
      expect(counter.reports).toEqual([[2, 2, 4], [2, 3, 4], [world.at(0)]])
    })

    test("gives a failed setup no cleanup, but closes its Scope", 1, function* (world) {
      const steps: Array<string> = []
      const step = (name: string) => Effect.sync(() => void steps.push(name))
      const member = yield* world.join(
        Handler.make({
          setup: () =>
            Effect.andThen(
              Effect.addFinalizer(() => step("closed")),
              Effect.fail("no database")
            ),
          consumeClaim: () => step("claim"),
          cleanup: () => step("cleanup")
        })
      )
      expect(yield* Effect.flip(Fiber.join(member.fiber))).toBe("no database")
      expect(steps).toEqual(["closed"])
    })

    test("builds an unwrapped handler once for each consume, in its Scope", 2, function* (world) {
      const steps: Array<string> = []
      const seen = new Seen()
      const resource = Effect.acquireRelease(
        Effect.sync(() => steps.push("open")),
        () => Effect.sync(() => steps.push("close"))
      )
      yield* world.produce(1)
      const member = yield* world.join(Handler.unwrap(Effect.as(resource, seen.handler)))
      yield* seen.count(2)
      expect(steps).toEqual(["open"])
      yield* member.stop
      expect(steps).toEqual(["open", "close"])
    })
  })

  describe("consume", () => {
    test("joins when called, leaves when it ends, and can be called again", 1, function* (world) {
      const seen = new Seen()
      yield* world.produce(2)
      const member = yield* world.join(seen.handler)
      yield* seen.count(2)
      const second = yield* Effect.exit(member.group.consume([world.topic], seen.handler))
      expect(kafkaErrorOf(second).reason._tag).toBe("InvalidState")

      yield* member.stop
      expect((yield* member.group.status).state).toBe("stopped")
      expect((yield* world.describeGroup).members).toEqual([])
      yield* world.produce(1)
      yield* Effect.forkScoped(member.group.consume([world.topic], seen.handler))
      yield* seen.count(3)
      expect(seen.offsets()).toEqual([0, 1, 2])
    })

    test("stops cleanly when its group's Scope closes", 1, function* (world) {
      const seen = new Seen()
      const scope = yield* Scope.make()
      const group = yield* Scope.provide(ConsumerGroup.make({ groupId: world.groupId, autoCommit: false }), scope)
      const fiber = yield* Effect.forkScoped(group.consume(world.topic, seen.handler))
      const events = yield* Effect.forkScoped(Stream.runCollect(group.events), { startImmediately: true })
      yield* world.produce(2)
      yield* seen.count(2)
      yield* Scope.close(scope, Exit.void)

      expect(yield* world.committed).toEqual({ 0: 2 })
      expect(Exit.hasInterrupts(yield* Fiber.await(fiber))).toBe(true)
      expect((yield* Fiber.join(events)).map((event) => event._tag)).toEqual([
        "Joined",
        "Assigned",
        "SessionStarted",
        "Committed",
        "SessionEnded",
        "Left"
      ])
      expect(kafkaErrorOf(yield* Effect.exit(group.consume(world.topic, seen.handler))).message).toContain("closed")
    })

    underEach("leaves the group at once, even with no partitions", 1, function* (world) {
      const members = [yield* world.join(new Seen().handler), yield* world.join(new Seen().handler)]
      const shares = yield* world.settle(members)
      yield* members[shares.findIndex((share) => share.length === 0)]!.stop
      const hasLeft = Effect.map(world.describeGroup, (group) => group.members.length === 1)
      // Well within the session timeout.
      yield* Effect.timeout(until("one member", hasLeft), "20 seconds")
    })

    for (const moment of ["connecting", "joining", "setup", "handling", "rebalancing"] as const) {
      underEach(`shuts down while ${moment}, with a cleanup for each setup`, 2, function* (world) {
        const counts = { entered: 0, setups: 0, cleanups: 0, handling: 0 }
        const count = (name: keyof typeof counts) => Effect.sync(() => counts[name]++)
        const handler = Handler.make({
          setup: () =>
            count("entered").pipe(
              Effect.andThen(moment === "setup" ? Effect.never : Effect.void),
              Effect.andThen(count("setups"))
            ),
          consumeClaim: marking(() => Effect.andThen(count("handling"), Effect.never)),
          cleanup: () => count("cleanups")
        })
        yield* world.produce(1)
        const hasMember = yield* Deferred.make<void>()
        const via = withMember(() => (Deferred.doneUnsafe(hasMember, Effect.void), {}))
        const members = [yield* world.join(handler, { drainTimeout: 500, via })]
        if (moment === "connecting") yield* Effect.yieldNow
        if (moment === "joining") yield* Deferred.await(hasMember)
        if (moment === "setup") yield* until("setup", () => counts.entered > 0)
        if (moment === "handling" || moment === "rebalancing") yield* until("work", () => counts.handling === 2)
        if (moment === "rebalancing") {
          members.push(yield* world.join(handler, { drainTimeout: 500 }))
          yield* until("a revoke", () => members[0]!.events("Revoked").length > 0)
        }
        yield* Effect.forEach(members, (member) => member.stop, { concurrency: "unbounded" })

        expect(counts.cleanups).toBe(counts.setups)
        expect(yield* world.committed).toEqual({})
        yield* until(
          "an empty group",
          Effect.map(world.describeGroup, (group) => group.members.length === 0)
        )
      })
    }
  })

  describe("failures", () => {
    for (const how of ["fails", "dies", "throws"] as const) {
      test(`ends with the cause when the handler ${how}, and a restart begins at that message`, 2, function* (world) {
        const boom = new Error("boom")
        const seen = new Seen()
        const causes: Array<string> = []
        const handler = Handler.perPartition({
          consumeClaim: marking((message) => {
            if (message.offset !== 3) return Effect.void
            if (how === "throws") throw boom
            return how === "fails" ? Effect.fail(boom) : Effect.die(boom)
          }),
          cleanup: (session) => Effect.map(session.done, ({ _tag }) => causes.push(_tag))
        })
        const member = yield* world.join(handler)
        yield* world.settle([member])
        yield* world.produce(10, [0])
        const exit = yield* Fiber.await(member.fiber)

        expect(Exit.isFailure(exit) && exit.cause.reasons.map(({ _tag }) => _tag)).toEqual([
          how === "fails" ? "Fail" : "Die"
        ])
        expect(Exit.isFailure(exit) && Cause.squash(exit.cause)).toBe(boom)
        expect(causes).toEqual(["Failed", "Failed"])
        expect(world.logs).toEqual([expect.stringContaining(`failed on ${world.topic}/0 at offset 3`)])
        expect(world.logs[0]).toContain(how === "fails" ? "DeadLetter.send" : "Effect.try")
        expect((yield* member.group.status).state).toBe("failed")
        expect((yield* world.describeGroup).members).toEqual([])
        yield* world.join(seen.handler)
        yield* seen.count(7)
        expect(seen.offsets()).toEqual(range(7, 3))
      })
    }

    test("fails when consumeClaim returns before its session ends", 1, function* (world) {
      const member = yield* world.join(Handler.make({ consumeClaim: () => Effect.void }))
      const error = yield* member.error
      expect(error.reason).toMatchObject({ _tag: "ClaimReturned", ...world.at(0) })
      expect(error.message).toContain("returned before its session ended")
    })

    test("fails when a handler interrupts itself", 1, function* (world) {
      yield* world.produce(1)
      const member = yield* world.join(Handler.eachMessage(() => Effect.interrupt))
      expect((yield* member.error).message).toContain("interrupted from within")
    })

    for (const where of ["cleanup", "finalizer"] as const) {
      test(`keeps a failure of a ${where} during shutdown, and still commits`, 1, function* (world) {
        const seen = new Seen()
        yield* world.produce(2)
        const member = yield* world.join(
          Handler.make({
            consumeClaim: (session, claim) =>
              Effect.andThen(
                Effect.addFinalizer(() => (where === "finalizer" ? Effect.die("late") : Effect.void)),
                marking(seen.record)(session, claim)
              ),
            cleanup: () => (where === "cleanup" ? Effect.fail("late") : Effect.void)
          }),
          { autoCommit: false }
        )
        yield* seen.count(2)
        const exit = yield* member.exitOnStop
        expect(Exit.isFailure(exit) && Cause.squash(exit.cause)).toBe("late")
        expect(yield* world.committed).toEqual({ 0: 2 })
        expect(world.logs.join()).toContain("failed while it was stopping")
      })
    }

    underEach("names a topic that does not exist", 1, function* (world) {
      const member = yield* world.join(new Seen().handler, { topics: [world.topic, `${world.topic}-typo`] })
      expect((yield* member.error).reason).toMatchObject({ _tag: "UnknownTopic", topic: `${world.topic}-typo` })
    })

    test("takes a topic that one broker has not heard of yet", 1, function* (world) {
      const seen = new Seen()
      const unknown = KafkaError.make({ _tag: "UnknownTopic", topic: world.topic, message: "Not yet." })
      yield* world.produce(1)
      const member = yield* world.join(seen.handler, {
        via: withAdmin(() => ({ partitionCount: () => Effect.fail(unknown) }))
      })
      yield* Effect.raceFirst(seen.count(1), Fiber.join(member.fiber))
      expect(seen.offsets()).toEqual([0])
    })

    test("names an assignor that the group does not share", 1, function* (world) {
      const first = yield* world.join(new Seen().handler, { assignor: "range" })
      yield* world.settle([first])
      const second = yield* world.join(new Seen().handler, { assignor: "roundrobin" })
      expect((yield* second.error).reason._tag).toBe("AssignorMismatch")
    })
  })

  describe("Consumers.launch", () => {
    class Ledger extends Context.Service<Ledger, { isOpen: boolean }>()("Ledger") {}
    const LedgerLive = Layer.effect(
      Ledger,
      Effect.acquireRelease(
        Effect.sync((): { isOpen: boolean } => ({ isOpen: true })),
        (ledger) => Effect.sync(() => (ledger.isOpen = false))
      )
    )

    test("drains all members at once, while their services are still open", 1, function* (world) {
      const ending: Array<boolean> = []
      const seen = new Seen()
      const handler = Handler.make({
        consumeClaim: marking(seen.record),
        cleanup: () =>
          Ledger.use((ledger) => (ending.push(ledger.isOpen), until("the other cleanup", () => ending.length === 2)))
      })
      const serve = (groupId: string) =>
        ConsumerGroup.serve({ groupId, topics: [world.topic], autoCommit: false }, handler)
      let running: Consumers.Service | undefined
      const App = Layer.mergeAll(
        serve(world.groupId),
        serve(`${world.groupId}-audit`),
        Layer.effectDiscard(Consumers.Consumers.useSync((consumers) => (running = consumers)))
      ).pipe(Layer.provide(LedgerLive))
      yield* world.produce(3)
      const app = yield* Effect.forkScoped(Consumers.launch(App))
      yield* seen.count(6)
      expect((yield* running!.groups).map((group) => group.groupId).toSorted()).toEqual([
        world.groupId,
        `${world.groupId}-audit`
      ])
      yield* Fiber.interrupt(app)

      const exit = yield* Fiber.await(app)
      expect(Exit.isFailure(exit) && Cause.hasInterruptsOnly(exit.cause)).toBe(true)
      expect(ending).toEqual([true, true])
      expect(yield* world.committed).toEqual({ 0: 3 })
    })

    test("fails with a handler's error, whatever catches the errors of its layer", 1, function* (world) {
      const layer = ConsumerGroup.serve(
        { groupId: world.groupId, topics: [world.topic] },
        Handler.eachMessage(() => Effect.fail("declined" as const))
      )
      yield* world.produce(1)
      for (const wrapped of [Layer.orDie(layer), Layer.catch(layer, () => Layer.empty)]) {
        // It compiles only if the type has the error too.
        const caught = Effect.catchIf(
          Consumers.launch(wrapped),
          (error) => error === "declined",
          () => Effect.succeed("caught")
        )
        expect(yield* caught).toBe("caught")
      }
    })

    test("fails when any member fails, and stops the others cleanly", 1, function* (world) {
      const seen = new Seen()
      const topics = [world.topic]
      const App = Layer.mergeAll(
        ConsumerGroup.serve({ groupId: world.groupId, topics, autoCommit: false }, seen.handler),
        ConsumerGroup.serve(
          { groupId: `${world.groupId}-audit`, topics },
          Handler.eachMessage(() => Effect.andThen(seen.count(2), Effect.fail("audit broke")))
        )
      ).pipe(Layer.provide(Layer.succeed(Kafka.Kafka, yield* Kafka.Kafka)))
      yield* world.produce(2)
      const exit = yield* Effect.exit(Consumers.launch(App))
      expect(Exit.isFailure(exit) && exit.cause.reasons).toMatchObject([{ _tag: "Fail", error: "audit broke" }])
      expect(yield* world.committed).toEqual({ 0: 2 })
    })
  })
}
