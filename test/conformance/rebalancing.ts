import { Handler, type Session } from "@effect-sarama/consumer"
import { describe, expect } from "@effect/vitest"
import { Deferred, Effect, Exit, Stream } from "effect"
import {
  kafkaErrorOf,
  marking,
  protocols,
  range,
  Seen,
  type Target,
  testsOn,
  timedOut,
  until,
  withMember
} from "../support/harness.ts"

const [eager, cooperative, kip848] = protocols

export const rebalancing = (target: Target) => {
  const { test, underEach } = testsOn(target)

  describe("a rebalance", () => {
    underEach("ends only the sessions whose claims change, unless it is eager", 4, function* (world, protocol) {
      const first = yield* world.join(new Seen().handler)
      yield* world.settle([first])
      const [kept] = yield* world.settle([first, yield* world.join(new Seen().handler)])
      const ended = first.events("SessionEnded").map((event) => event.claims[0]!.partition)
      expect(ended.toSorted((a, b) => a - b)).toEqual(
        range(4).filter((partition) => protocol === eager || !kept!.includes(partition))
      )
    })

    underEach("lets partitions that stay go on from their mark", 2, function* (world) {
      const seen = new Seen()
      const handler = Handler.make({ consumeClaim: marking(seen.record) })
      yield* world.produce(3)
      const first = yield* world.join(handler, { autoCommit: false })
      yield* seen.count(6)
      yield* world.settle([first, yield* world.join(handler)])
      yield* world.produce(3)
      yield* seen.count(12)
      expect([seen.offsets(0), seen.offsets(1)]).toEqual([range(6), range(6)])
      expect(first.events("SessionStarted").map((event) => event.claims.length)).toEqual([2, 1])
    })

    underEach("starts no new message after the revoke, and repeats none of a buffered backlog", 2, function* (world) {
      const seen = new Seen()
      let isSlow = true
      let late = 0
      const handler = Handler.make({
        setup: (session) =>
          Effect.gen(function* () {
            const state = { isDone: false }
            yield* Effect.forkScoped(
              Effect.map(session.done, () => (state.isDone = true)),
              { startImmediately: true }
            )
            return state
          }),
        consumeClaim: (session, claim, state) =>
          marking((message) => {
            if (state.isDone) late++
            return Effect.andThen(seen.record(message), isSlow ? Effect.sleep(100) : Effect.void)
          })(session, claim)
      })
      yield* world.produce(1000)
      const first = yield* world.join(handler)
      yield* seen.count(2)
      yield* world.settle([first, yield* world.join(handler)])
      isSlow = false
      yield* world.committedReaches({ 0: 1000, 1: 1000 })
      expect(late).toBe(0)
      expect([seen.offsets(0), seen.offsets(1)]).toEqual([range(1000), range(1000)])
      expect(first.events("SessionEnded").every((event) => event.clean)).toBe(true)
    })

    for (const drainTimeout of [300, 0]) {
      underEach(
        `interrupts a handler that never returns, with a drainTimeout of ${drainTimeout}`,
        2,
        function* (world) {
          const counts = { started: 0, finalized: 0 }
          const stuck = Handler.make({
            consumeClaim: marking(() =>
              Effect.suspend(
                () => (
                  counts.started++,
                  Effect.ensuring(
                    Effect.never,
                    Effect.sync(() => counts.finalized++)
                  )
                )
              )
            )
          })
          yield* world.produce(1)
          const first = yield* world.join(stuck, { drainTimeout })
          yield* until("both claims stuck", () => counts.started === 2)
          const seen = new Seen()
          const shares = yield* world.settle([first, yield* world.join(seen.handler)])
          yield* seen.count(1)

          expect(counts.finalized).toBe(2)
          expect(seen.offsets(shares[1]![0])).toEqual([0])
          expect(first.events("SessionEnded")[0]).toMatchObject({
            cause: { _tag: "Rebalance" },
            drained: false,
            clean: false
          })
          expect(world.logs.join()).toContain("was not clean")
        }
      )
    }

    underEach("commits the marks of a cleanup that outlasts the session timeout", 2, function* (world, protocol) {
      const seen = new Seen()
      const flushInCleanup = Handler.make({
        consumeClaim: (_, claim) => Stream.runForEach(claim.messages, seen.record),
        cleanup: (session) =>
          Effect.sleep(session.id > 1 ? 0 : protocol === kip848 ? 6500 : 3500).pipe(
            Effect.andThen(Effect.forEach(seen.messages, (message) => session.markMessage(message)))
          )
      })
      yield* world.produce(3)
      const first = yield* world.join(flushInCleanup, protocol === kip848 ? {} : { sessionTimeout: 3000 })
      yield* seen.count(6)
      yield* world.settle([first, yield* world.join(seen.handler)])
      expect(yield* world.committed).toEqual({ 0: 3, 1: 3 })
      expect(first.events("SessionEnded")[0]!.clean).toBe(true)
    })

    underEach(
      "never stops the partitions that stay while another drains",
      2,
      function* (world) {
        const seen = new Seen()
        const draining = yield* Deferred.make<number>()
        const drained = yield* Deferred.make<void>()
        const handler = Handler.perPartition({
          consumeClaim: (session, claim) =>
            marking(seen.record)(session, claim).pipe(
              Effect.andThen(Deferred.succeed(draining, claim.partition)),
              Effect.andThen(Deferred.await(drained))
            )
        })
        const first = yield* world.join(handler, { autoCommit: 50, drainTimeout: "40 seconds" })
        yield* world.settle([first])
        const second = yield* world.join(seen.handler)
        const staying = 1 - (yield* Deferred.await(draining))
        yield* world.produce(5, [staying])
        yield* world.committedReaches({ [staying]: 5 })

        expect(first.events("SessionEnded")).toEqual([])
        yield* Deferred.succeed(drained, undefined)
        expect(yield* world.settle([first, second])).toEqual([[staying], [1 - staying]])
      },
      [cooperative, kip848]
    )

    underEach("repeats nothing when a third member joins a slow drain, and two stop at once", 6, function* (world) {
      const seen = new Seen()
      const busy = new Set<number>()
      let isSlow = true
      const handler = Handler.perPartition({
        setup: ({ claims: [claim] }) =>
          Effect.sync(() => {
            expect(busy.has(claim!.partition), "two owners at once").toBe(false)
            busy.add(claim!.partition)
          }),
        consumeClaim: marking((message) =>
          Effect.andThen(seen.record(message), isSlow ? Effect.sleep(50) : Effect.void)
        ),
        cleanup: ({ claims: [claim] }) =>
          Effect.delay(
            Effect.sync(() => busy.delete(claim!.partition)),
            700
          )
      })
      yield* world.produce(1000)
      const first = yield* world.join(handler)
      yield* seen.count(6)
      const second = yield* world.join(handler)
      yield* until("a revoke", () => first.events("Revoked").length > 0)
      const third = yield* world.join(handler)
      yield* world.settle([first, second, third])
      yield* Effect.all([first.stop, second.stop], { concurrency: 2 })
      yield* world.settle([third])
      isSlow = false
      yield* world.committedReaches(Object.fromEntries(range(6).map((partition) => [partition, 1000])))
      for (const partition of range(6)) expect(seen.offsets(partition)).toEqual(range(1000))
    })

    underEach("is answered only after a final commit that needs retries", 2, function* (world) {
      const seen = new Seen()
      let attempts = 0
      const via = withMember((member) => ({
        commit: (offsets) => Effect.suspend(() => (++attempts <= 4 ? Effect.fail(timedOut()) : member.commit(offsets)))
      }))
      yield* world.produce(3)
      const first = yield* world.join(seen.handler, { autoCommit: false, via })
      yield* seen.count(6)
      yield* world.settle([first, yield* world.join(seen.handler)])
      yield* world.produce(1)
      yield* seen.count(8)
      expect([seen.offsets(0), seen.offsets(1)]).toEqual([range(4), range(4)])
      expect(first.events("CommitFailed")).toHaveLength(4)
      expect(first.events("SessionEnded").every((event) => event.clean)).toBe(true)
    })

    underEach("goes ahead at commitTimeout, and says that the hand-over was not clean", 2, function* (world) {
      const seen = new Seen()
      const via = withMember(() => ({ commit: () => Effect.fail(timedOut()) }))
      yield* world.produce(1)
      const first = yield* world.join(seen.handler, { autoCommit: false, commitTimeout: 300, via })
      yield* seen.count(2)
      yield* world.settle([first, yield* world.join(seen.handler)])
      yield* seen.count(3)
      expect(first.events("SessionEnded")[0]).toMatchObject({ drained: true, committed: false, clean: false })
      expect(world.logs.join()).toContain("final commit was not acknowledged")
    })
  })

  describe("an evicted member", () => {
    underEach("is interrupted at once, cleans up, commits nothing and rejoins", 1, function* (world) {
      const seen = new Seen()
      const sessions: Array<Session.Session> = []
      const causes: Array<string> = []
      const handler = Handler.make({
        setup: (session) => Effect.sync(() => sessions.push(session)),
        consumeClaim: (session, claim) =>
          marking((message) =>
            Effect.andThen(seen.record(message), session.id === 1 && message.offset === 2 ? Effect.never : Effect.void)
          )(session, claim),
        cleanup: (session) =>
          Effect.andThen(
            Effect.map(session.done, ({ _tag }) => causes.push(_tag)),
            session.commit
          )
      })
      yield* world.produce(4)
      const member = yield* world.join(handler, { autoCommit: false, drainTimeout: "10 minutes" })
      yield* seen.count(3)
      yield* world.settle([member])
      yield* world.evict
      yield* seen.count(7)

      expect(causes).toEqual(["Lost"])
      expect(seen.offsets()).toEqual([0, 1, 2, 0, 1, 2, 3])
      expect(yield* world.committed).toEqual({})
      expect(member.events("Lost")).toEqual([{ _tag: "Lost", partitions: [world.at(0)] }])

      const old = sessions[0]!
      yield* old.markOffset(world.at(0), 99)
      yield* old.commitAsync
      for (const call of [old.commit, old.seek(world.at(0), 0)]) {
        expect(kafkaErrorOf(yield* Effect.exit(call)).reason._tag).toBe("NotOwner")
      }
      yield* member.stop
      expect(yield* world.committed).toEqual({ 0: 4 })
    })

    underEach("rejoins when a commit is the first to find out", 1, function* (world) {
      const seen = new Seen()
      const handler = Handler.make({
        consumeClaim: (session, claim) =>
          Stream.runForEach(claim.messages, (message) =>
            Effect.gen(function* () {
              yield* Effect.andThen(seen.record(message), session.markMessage(message))
              if (session.id === 1 && message.offset === 1) yield* world.evict
              yield* session.commit
            })
          )
      })
      const member = yield* world.join(handler, { autoCommit: false })
      yield* world.settle([member])
      yield* world.produce(3)
      yield* world.committedReaches({ 0: 3 })
      expect(seen.offsets().filter((offset) => offset !== 1)).toEqual([0, 2])
      expect(seen.offsets().filter((offset) => offset === 1).length).toBeGreaterThan(1)
      yield* member.stop
    })
  })

  describe("work that will not stop", () => {
    for (const where of ["claim", "cleanup"] as const) {
      test(`is abandoned in a ${where}, and consume fails with Stalled after the commit`, 1, function* (world) {
        const seen = new Seen()
        let cleanups = 0
        const stuck = Effect.uninterruptible(Effect.never)
        const handler = Handler.make({
          consumeClaim: marking((message) =>
            Effect.andThen(seen.record(message), where === "claim" && message.offset === 2 ? stuck : Effect.void)
          ),
          cleanup: () => Effect.suspend(() => (cleanups++, where === "cleanup" ? stuck : Effect.void))
        })
        yield* world.produce(3)
        const member = yield* world.join(handler, { autoCommit: false, drainTimeout: 50, cleanupTimeout: 300 })
        yield* seen.count(3)
        const exit = yield* member.exitOnStop

        expect(Exit.hasFails(exit)).toBe(true)
        expect(kafkaErrorOf(exit).reason._tag).toBe("Stalled")
        expect(kafkaErrorOf(exit).message).toContain(`${world.topic}/0`)
        expect(cleanups).toBe(1)
        expect(yield* world.committed).toEqual({ 0: where === "claim" ? 2 : 3 })
      })
    }
  })
}
