/** Each way to make a handler, behind one signature, so that a test can hold all of them to one promise. */
import { Handler, SqlOffsets } from "@effect-sarama/consumer"
import type { Kafka, Message } from "@effect-sarama/core"
import { SqliteClient } from "@effect/sql-sqlite-node"
import { Effect, Layer, type Scope } from "effect"
import { marking, type Member, unique, type World } from "./harness.ts"

/** The work on one message. */
export type Work = (message: Message.Message) => Effect.Effect<unknown, unknown, Scope.Scope>

/** The wait ahead of a call, given where its first message is. */
type Before = (offset: number, partition: number) => Effect.Effect<unknown, unknown, Scope.Scope>

/** Starts a member whose handler does the work. `maxSize` is that of its batches, if it has any. */
export type Join = (
  work: Work,
  options?: Parameters<World["join"]>[1] & { readonly maxSize?: number; readonly before?: Before }
) => Effect.Effect<Member, unknown, Scope.Scope>

export interface Kind {
  readonly name: string
  /** The members of one `Join` share what they store offsets in. */
  readonly on: (world: World) => Effect.Effect<Join, unknown, Scope.Scope | Kafka.Kafka>
}

type Wait = Handler.Waiting<Message.Message | ReadonlyArray<Message.Message>, unknown, Scope.Scope>

type Make = (work: Work, maxSize: number | undefined, wait: Wait) => Handler.Handler<unknown, any>

const joinWith =
  (world: World, make: Make): Join =>
  (work, { before, maxSize, ...options } = {}) => {
    const first = (input: Parameters<NonNullable<Wait["before"]>>[0]) => [input].flat()[0]!
    const wait: Wait = { before: before && ((input) => before(first(input).offset, first(input).partition)) }
    return world.join(make(work, maxSize, wait), options)
  }

const kind = (name: string, make: Make): Kind => ({ name, on: (world) => Effect.succeed(joinWith(world, make)) })

const inTurn = (work: Work) => (messages: ReadonlyArray<Message.Message>) => Effect.forEach(messages, work)

export const kinds = {
  claim: kind("consumeClaim", (work) => Handler.make({ consumeClaim: marking(work) })),
  eachMessage: kind("eachMessage", (work, _, wait) => Handler.eachMessage(work, wait)),
  limited: kind("eachMessage with concurrency", (work, _, wait) =>
    Handler.eachMessage(work, { concurrency: 1, ...wait })
  ),
  byKey: kind("eachMessage by key", (work, _, wait) => Handler.eachMessage(work, { ordering: "key", ...wait })),
  eachBatch: kind("eachBatch", (work, maxSize, wait) => Handler.eachBatch(inTurn(work), { maxSize, ...wait })),
  transactional: kind("transactional", (work, maxSize, wait) =>
    Handler.transactional(inTurn(work), { transactionalId: unique("relay"), maxSize, ...wait })
  ),
  sql: {
    name: "SqlOffsets",
    on: Effect.fnUntraced(function* (world) {
      const database = yield* Layer.build(SqliteClient.layer({ filename: ":memory:" }))
      yield* Effect.provide(SqlOffsets.migrate(), database)
      const join = joinWith(world, (work, maxSize, wait) => SqlOffsets.eachBatch(inTurn(work), { maxSize, ...wait }))
      return (...args) => Effect.provide(join(...args), database)
    })
  }
} satisfies Record<string, Kind>

/** The kinds that call a function of the user's for each message or batch. */
export const callingKinds: ReadonlyArray<Kind> = Object.values(kinds).filter((each) => each !== kinds.claim)
