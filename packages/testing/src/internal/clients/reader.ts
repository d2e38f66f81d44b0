import * as KafkaError from "@effect-sarama/core/KafkaError"
import type { Message } from "@effect-sarama/core/Message"
import * as Partition from "@effect-sarama/core/Partition"
import type * as Port from "@effect-sarama/core/Port"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type { Cluster } from "../cluster/cluster.ts"
import type { Log } from "../cluster/log.ts"
import { attempt, closedClient, unreachable } from "../network/network.ts"
import { coalesced } from "../runtime.ts"

// How long past `maxWaitMs` the drivers wait for a silent broker before they report an outage.
const silenceMs = 10_000

interface Read {
  readonly log: Log
  readonly receiver: Port.Receiver
  readonly end: (result: Port.Io<never>) => void
  readonly watcher: () => void
  readonly unwatchDemand: (() => void) | undefined
  place: Port.Place
  /** The log's `cuts.length` at the last fetch, and undefined before the first. */
  cutsSeen: number | undefined
  hasRoom: boolean
  inOutage: boolean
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
  const fetches = network.requests.periodic("fetch", options.maxWaitMs)
  let fault: "none" | "delaying" | "silent" | "over" = "none"
  let isFetching = false
  let closed = false

  const updateFetching = () => {
    const was = isFetching
    isFetching = network.up && reads.values().some((read) => read.hasRoom)
    if (!isFetching) fetches.stop()
    else if (!was) fetches.send()
  }

  const stop = (read: Read) => {
    if (!read.log.watchers.delete(read.watcher)) return
    read.unwatchDemand?.()
    ready.delete(read)
    reads.delete(Partition.label(read.log))
    updateFetching()
  }

  const end = (read: Read, result: Port.Io<never>) => {
    stop(read)
    read.end(result)
  }

  /** Whether the broker had anything to answer with. */
  const serve = (read: Read): boolean => {
    const { cutsSeen, log, place } = read
    const from = place.offset
    if (log.deleted) cluster.topics.log(log)
    if (!log.isReadable) return false
    const refusal = log.refusal(place, isolation, cutsSeen)
    if (refusal !== undefined) throw refusal
    read.cutsSeen = log.cuts.length
    const { bytes, entries, next } = log.fetch(from, options.partitionFetchBytes, isolation)
    if (next === from && cutsSeen !== undefined) return false
    const caughtUp = next >= log.limit(isolation)
    const last = entries.at(-1)
    const previous = last === undefined ? place.previous : { offset: last.offset, leaderEpoch: last.leaderEpoch }
    read.place = { offset: next, topicId: log.topicId, previous }
    if (!caughtUp) read.watcher()
    let decoded: ReadonlyArray<Message> | undefined
    read.receiver.deliver({
      from,
      next,
      place: read.place,
      leaderEpoch: last?.leaderEpoch,
      caughtUp,
      highWaterMark: log.end,
      count: entries.length,
      bytes,
      messages: Effect.sync(() => (decoded ??= entries.map((entry) => log.message(entry))))
    })
    return next > from
  }

  /** Whether a fault takes the place of this fetch. */
  const applyFault = (): boolean => {
    const next = fault === "over" ? undefined : network.faults.take("fetch")
    fault = "none"
    if (next === undefined) return false
    if (next._tag === "Delay") {
      const becomes = (state: typeof fault) => () => {
        fault = state
        wake()
      }
      fault = "delaying"
      if (next.ms > options.maxWaitMs + silenceMs) runtime.after(options.maxWaitMs + silenceMs, becomes("silent"))
      runtime.after(next.ms, becomes("over"))
    } else if (next.error.isRetryable) {
      fetches.send()
      wake()
    } else for (const read of Array.from(reads.values())) end(read, Effect.fail(next.error))
    return true
  }

  const reportOutage = (read: Read, error: KafkaError.KafkaError | undefined) => {
    if (read.inOutage === (error !== undefined)) return
    read.inOutage = !read.inOutage
    // So that the next fetch finds it, and ends the outage.
    ready.add(read)
    read.receiver.onOutage?.(error)
  }

  const wake: () => void = coalesced(runtime, () => {
    if (!network.up || fault === "silent") {
      const message = "The fetch request has not been answered: TestKafka delays it."
      const error = network.up ? KafkaError.make({ _tag: "TimedOut", message }) : unreachable()
      for (const read of reads.values()) reportOutage(read, error)
      return
    }
    for (const read of ready) if (read.inOutage) reportOutage(read, undefined)
    if (fault === "delaying" || !ready.values().some((read) => read.hasRoom) || applyFault()) return
    let answered = false
    for (const read of Array.from(ready)) {
      // An earlier delivery may have stopped this read.
      if (!ready.delete(read) || !read.hasRoom) continue
      const served = attempt(() => serve(read))
      if (Exit.isFailure(served)) end(read, Effect.failCause(served.cause))
      else answered ||= served.value
    }
    if (answered && isFetching) fetches.send()
  })

  const networkChanged = () => {
    if (!network.up) options.onDisconnect?.()
    updateFetching()
    wake()
  }
  network.watchers.add(networkChanged)

  const start = (log: Log, place: Port.Place, receiver: Port.Receiver, resume: Read["end"]): Read => {
    const { demand } = receiver
    const watcher = () => {
      ready.add(read)
      wake()
    }
    const demandChanged = () => {
      const hasRoom = demand === undefined || demand.room > 0
      if (hasRoom === read.hasRoom) return
      read.hasRoom = hasRoom
      updateFetching()
      if (hasRoom) watcher()
    }
    const read: Read = {
      log,
      receiver,
      end: resume,
      watcher,
      unwatchDemand: demand?.watch(demandChanged),
      place,
      cutsSeen: undefined,
      hasRoom: false,
      inOutage: false
    }
    const replaced = reads.get(Partition.label(log))
    if (replaced !== undefined) stop(replaced)
    reads.set(Partition.label(log), read)
    log.watchers.add(watcher)
    demandChanged()
    return read
  }

  const read: Port.Reader["read"] = (of, from, receiver) =>
    Effect.callback(
      (resume) => {
        if (closed) return resume(Effect.fail(closedClient()))
        const found = attempt(() => cluster.topics.log(of))
        if (Exit.isFailure(found)) return resume(Effect.failCause(found.cause))
        const started = start(found.value, from, receiver, resume)
        return Effect.sync(() => stop(started))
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
