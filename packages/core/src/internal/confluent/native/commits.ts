/** Confirmed commits. librdkafka reports a result without saying which commit it is for, so one is out at a time. */
import * as Effect from "effect/Effect"
import type { KafkaError } from "../../../KafkaError.ts"
import type * as Port from "../../../Port.ts"
import type { RawCommit, RawCommitted } from "./binding.ts"
import { closed } from "./client.ts"
import type { Consumer } from "./consumer.ts"
import { type Attempt, Code } from "./errors.ts"
import { within } from "./time.ts"

/** The commits of one consumer. */
export interface Commits {
  readonly commit: (offsets: ReadonlyArray<Port.Commit>) => Port.Io<void>
  /** Takes the result of the commit that is out. */
  readonly settle: (code: number | undefined) => void
  /** Fails every caller that is waiting; the commit that is out may still take effect. */
  readonly fail: (error: KafkaError) => void
}

interface Request {
  readonly offsets: ReadonlyArray<Port.Commit>
  readonly resume: (result: Port.Io<void>) => void
}

const timeoutMs = 10_000
const pollMs = 25

/** The binding ends any metadata with a NUL, so empty metadata is left out. */
export const toRaw = (offsets: ReadonlyArray<Port.Commit>): ReadonlyArray<RawCommit> =>
  offsets.map(({ topic, partition, offset, metadata }) =>
    metadata === "" ? { topic, partition, offset } : { topic, partition, offset, metadata }
  )

/** The partitions that have an offset. */
export const toCommits = (results: ReadonlyArray<RawCommitted>): ReadonlyArray<Port.Commit> =>
  results.flatMap(({ topic, partition, offset = -1, metadata }) =>
    offset < 0 ? [] : [{ topic, partition, offset, metadata: metadata ?? "" }]
  )

/** `refusal` is asked when a commit is made, and again just before it is sent. */
export const make = (
  consumer: Consumer,
  groupId: string,
  refusal: () => KafkaError | undefined,
  onSent?: () => void
): Commits => {
  const waiting = new Set<Request>()
  let out: { readonly request: Request; readonly timer: NodeJS.Timeout } | undefined

  const attempt = (offsets: ReadonlyArray<Port.Commit>): Attempt => ({
    action: `commit offsets of group ${groupId}`,
    topic: offsets[0]?.topic
  })
  const failure = (code: number, offsets: ReadonlyArray<Port.Commit>): Port.Io<never> =>
    Effect.fail(consumer.explain(code, attempt(offsets)))
  const refuse = (offsets: ReadonlyArray<Port.Commit>): KafkaError | undefined =>
    consumer.isClosed() ? consumer.explain(closed, attempt(offsets)) : refusal()

  const send = (request: Request): void => {
    const error = refuse(request.offsets)
    if (error !== undefined) return request.resume(Effect.fail(error))
    const code = consumer.handle.commit(toRaw(request.offsets))
    if (code !== 0) return request.resume(failure(code, request.offsets))
    onSent?.()
    // Disconnecting would hold a pool thread, and the exit of the process, until this commit ends.
    consumer.busy.enter()
    out = { request, timer: setInterval(consumer.wake, pollMs) }
  }

  const sendNext = (): void => {
    for (const request of waiting) {
      if (out !== undefined) return
      waiting.delete(request)
      send(request)
    }
  }

  const request = (offsets: ReadonlyArray<Port.Commit>): Port.Io<void> =>
    within(
      Effect.callback<void, KafkaError>((resume) => {
        const error = refuse(offsets)
        if (error !== undefined) return resume(Effect.fail(error))
        const queued = { offsets, resume }
        waiting.add(queued)
        sendNext()
        return Effect.sync(() => waiting.delete(queued))
      }),
      timeoutMs,
      () => failure(Code.timedOut, offsets)
    )

  return {
    // The addon does not say which topic was unknown.
    commit: (offsets) =>
      Effect.catch(request(offsets), (error) => {
        const topics = Map.groupBy(offsets, ({ topic }) => topic)
        if (error.reason._tag !== "UnknownTopic" || topics.size === 1) return Effect.fail(error)
        return Effect.forEach(topics.values(), request, { discard: true })
      }),
    settle: (code) => {
      if (out === undefined) return
      const { request, timer } = out
      out = undefined
      clearInterval(timer)
      sendNext()
      request.resume(code === undefined ? Effect.void : failure(code, request.offsets))
      consumer.busy.leave()
    },
    fail: (error) => {
      const requests = [...(out === undefined ? [] : [out.request]), ...waiting]
      waiting.clear()
      for (const request of requests) request.resume(Effect.fail(error))
    }
  }
}
