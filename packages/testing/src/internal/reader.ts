import * as Partition from "@effect-sarama/core/Partition"
import type { Message } from "@effect-sarama/core/Message"
import type * as Port from "@effect-sarama/core/Port"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type { Cluster } from "./cluster.ts"
import type { Log } from "./log.ts"
import { attempt, closedClient } from "./network.ts"
import { coalesced } from "./runtime.ts"
import { outOfRange } from "./topics.ts"

interface Read {
  readonly log: Log
  readonly deliver: (batch: Port.Batch) => void
  readonly end: (result: Port.Io<never>) => void
  readonly watcher: () => void
  next: number
  started: boolean
}

/** Opens a Reader. Each turn is one fetch, which gives at most one batch to each partition. */
export const open = (
  cluster: Cluster,
  options: Port.ReaderOptions
): { readonly client: Port.Reader; readonly close: () => void } => {
  const { network, runtime } = cluster
  const { isolation } = options
  const reads = new Map<string, Read>()
  const ready = new Set<Read>()
  const fetches = network.requests.pulse("fetch", options.maxWaitMs)
  let fault: "none" | "delaying" | "over" = "none"
  let closed = false

  const stop = (read: Read) => {
    if (!read.log.watchers.delete(read.watcher)) return
    ready.delete(read)
    reads.delete(Partition.label(read.log))
    if (reads.size === 0) fetches.stop()
  }

  const end = (read: Read, result: Port.Io<never>) => {
    stop(read)
    read.end(result)
  }

  /** Whether the broker had anything to answer with. */
  const serve = (read: Read): boolean => {
    const { log, next: from } = read
    if (log.deleted) cluster.topics.log(log)
    if (log.deleted || from < log.start || from > log.end) throw outOfRange(log, from)
    const { bytes, entries, next } = log.slice(from, options.partitionFetchBytes, isolation)
    if (next === from && read.started) return false
    const caughtUp = next >= log.limit(isolation)
    read.next = next
    read.started = true
    if (!caughtUp) read.watcher()
    let decoded: ReadonlyArray<Message> | undefined
    const messages = Effect.sync(() => (decoded ??= entries.map((entry) => log.message(entry))))
    read.deliver({
      from,
      next,
      place: { offset: next },
      leaderEpoch: undefined,
      caughtUp,
      highWaterMark: log.end,
      count: entries.length,
      bytes,
      messages
    })
    return next > from
  }

  /** Whether a fault takes the place of this fetch. */
  const strike = (): boolean => {
    const next = fault === "over" ? undefined : network.faults.take("fetch")
    fault = "none"
    if (next === undefined) return false
    if (next._tag === "Delay") {
      fault = "delaying"
      runtime.after(next.ms, () => {
        fault = "over"
        wake()
      })
    } else if (next.error.isRetryable) {
      fetches.send()
      wake()
    } else for (const read of Array.from(reads.values())) end(read, Effect.fail(next.error))
    return true
  }

  const wake: () => void = coalesced(runtime, () => {
    if (!network.up || fault === "delaying" || ready.size === 0 || strike()) return
    let answered = false
    for (const read of Array.from(ready)) {
      // An earlier delivery may have stopped this read.
      if (!ready.delete(read)) continue
      const served = attempt(() => serve(read))
      if (Exit.isFailure(served)) end(read, Effect.failCause(served.cause))
      else answered ||= served.value
    }
    if (answered && reads.size > 0 && network.up) fetches.send()
  })

  const networkChanged = () => {
    if (!network.up) options.onDisconnect?.()
    if (network.up && reads.size > 0) fetches.send()
    else fetches.stop()
    wake()
  }
  network.watchers.add(networkChanged)

  const read: Port.Reader["read"] = (of, { offset: from }, { deliver }) =>
    Effect.callback(
      (resume) => {
        if (closed) return resume(Effect.fail(closedClient()))
        const found = attempt(() => cluster.topics.log(of))
        if (Exit.isFailure(found)) return resume(Effect.failCause(found.cause))
        const watcher = () => {
          ready.add(current)
          wake()
        }
        const current: Read = { log: found.value, deliver, end: resume, watcher, next: from, started: false }
        const replaced = reads.get(Partition.label(of))
        if (replaced !== undefined) stop(replaced)
        if (reads.size === 0 && network.up) fetches.send()
        reads.set(Partition.label(of), current)
        current.log.watchers.add(watcher)
        watcher()
        return Effect.sync(() => stop(current))
      },
      { blockedOn: reads }
    )

  const close = () => {
    closed = true
    network.watchers.delete(networkChanged)
    for (const current of reads.values()) end(current, Effect.fail(closedClient()))
  }

  return { client: { read }, close }
}
