import { Reader, Writer } from "@platformatic/kafka"
import * as Effect from "effect/Effect"
import { once } from "node:events"
import { type AddressInfo, createServer, type Socket } from "node:net"
import type { Stored } from "./recordBatch.ts"

export const topic = "orders"

export interface Asked {
  readonly partition: number
  readonly leaderEpoch: number
  readonly offset: number
  readonly lastEpoch: number
  readonly maxBytes: number
}

export interface Fetch {
  readonly at: number
  readonly waitMs: number
  readonly minBytes: number
  readonly maxBytes: number
  readonly partitions: ReadonlyArray<Asked>
}

export interface Answer {
  readonly errorCode?: number
  readonly records?: Buffer
  readonly divergesAt?: number
  readonly aborted?: ReadonlyArray<readonly [producerId: bigint, firstOffset: number]>
}

/** Listens on loopback until the Scope closes, and gives host:port. */
export const listen = (onSocket: (socket: Socket) => void) =>
  Effect.gen(function* () {
    const sockets = new Set<Socket>()
    const server = createServer((socket) => {
      sockets.add(socket.on("error", () => {}).setNoDelay(true))
      onSocket(socket)
    })
    yield* Effect.addFinalizer(() =>
      Effect.sync(() => {
        server.close()
        for (const socket of sockets) socket.destroy()
      })
    )
    yield* Effect.promise(() => once(server.listen(0, "127.0.0.1"), "listening"))
    return `127.0.0.1:${(server.address() as AddressInfo).port}`
  })

/** A broker of one topic that serves its logs as Kafka does, except where a test says otherwise. */
export class FakeBroker {
  address = ""
  readonly fetches: Array<Fetch> = []
  readonly sockets = new Set<Socket>()
  metadataRequests = 0
  logins = 0
  /** How long a login lasts; 0 for ever. */
  sessionMs = 0
  maxFetchVersion = 17
  topicErrorCode = 0
  /** What Metadata answers; by default this broker, at epoch 0. */
  leader: { readonly address: string; readonly epoch: number } | undefined
  /** Fetches are never answered. */
  frozen = false
  /** For the next Fetch, which gets an empty response. */
  throttleMs = 0
  script: (asked: Asked) => Answer | undefined = () => undefined
  tamper: (response: Buffer) => Buffer = (response) => response
  readonly logs: Array<Array<Stored>>
  private readonly parked = new Set<() => void>()

  constructor(logs: ReadonlyArray<ReadonlyArray<Stored>>) {
    this.logs = logs.map((log) => [...log])
  }

  append(partition: number, batch: Stored) {
    this.logs[partition]!.push(batch)
    for (const retry of this.parked) retry()
  }

  accept(socket: Socket) {
    this.sockets.add(socket.on("close", () => this.sockets.delete(socket)))
    let input = Buffer.alloc(0)
    socket.on("data", (chunk: Buffer) => {
      input = Buffer.concat([input, chunk])
      // The reader sends one request at a time.
      if (input.length < 4 || input.length < 4 + input.readInt32BE(0)) return
      const request = Reader.from(input.subarray(4))
      input = Buffer.alloc(0)
      const key = request.readInt16()
      const version = request.readInt16()
      const id = request.readInt32()
      request.readString(false)
      const hasTags = key === 1 || key === 3
      if (hasTags) request.skip(1)
      const reply = (body: Buffer) => {
        const header = Writer.create().appendInt32(id)
        socket.write((hasTags ? header.appendTaggedFields() : header).append(body).prependLength().buffer)
      }
      if (key === 18) reply(this.versions())
      else if (key === 17) reply(Writer.create().appendInt16(0).appendInt32(0).buffer)
      else if (key === 36) reply(this.logIn())
      else if (key === 3) reply(this.metadata())
      else this.fetch(request, version, reply)
    })
  }

  private versions() {
    const apis = [
      [1, this.maxFetchVersion],
      [3, 12],
      [36, 1]
    ] as const
    return Writer.create()
      .appendInt16(0)
      .appendArray([...apis], (to, [key, max]) => to.appendInt16(key).appendInt16(0).appendInt16(max), false, false)
      .buffer
  }

  private logIn() {
    this.logins++
    // No error, no message and no challenge.
    return Writer.create().appendInt16(0).appendInt16(-1).appendInt32(0).appendInt64(BigInt(this.sessionMs)).buffer
  }

  private metadata() {
    this.metadataRequests++
    const { address, epoch } = this.leader ?? { address: this.address, epoch: 0 }
    return Writer.create()
      .appendInt32(0)
      .appendArray([address.split(":")], (writer, [host, port]) =>
        writer.appendInt32(1).appendString(host).appendInt32(Number(port)).appendString(null)
      )
      .appendString(null)
      .appendInt32(1)
      .appendArray([topic], (writer) => {
        writer.appendInt16(this.topicErrorCode).appendString(topic).appendUUID("7".repeat(32)).appendBoolean(false)
        writer.appendArray(this.logs, (_writer, _log, index) =>
          // Three empty lists of replicas follow.
          writer
            .appendInt16(0)
            .appendInt32(index)
            .appendInt32(1)
            .appendInt32(epoch)
            .append(Buffer.from([1, 1, 1]))
        )
        writer.appendInt32(0)
      })
      .appendTaggedFields().buffer
  }

  private fetch(request: Reader, version: number, reply: (body: Buffer) => void) {
    const waitMs = request.skip(4).readInt32()
    const minBytes = request.readInt32()
    const maxBytes = request.readInt32()
    const partitions = request.skip(9).readArray(() =>
      request.skip(version < 13 ? topic.length + 1 : 16).readArray(() => ({
        partition: request.readInt32(),
        leaderEpoch: request.readInt32(),
        offset: Number(request.readInt64()),
        lastEpoch: request.readInt32(),
        maxBytes: request.skip(8).readInt32()
      }))
    )
    const fetch = { at: performance.now(), waitMs, minBytes, maxBytes, partitions: partitions.flat() }
    this.fetches.push(fetch)
    if (this.frozen) return
    const attempt = (due = false) => {
      const answers = this.throttleMs > 0 ? [] : this.answers(fetch)
      const idle = answers.every(([, { records, ...rest }]) => !records?.length && Object.keys(rest).length === 0)
      if (idle && !due && minBytes > 0 && this.throttleMs === 0) return
      clearTimeout(timer)
      this.parked.delete(attempt)
      reply(this.tamper(this.response(answers, version)))
      this.throttleMs = 0
    }
    const timer = setTimeout(() => attempt(true), waitMs).unref()
    this.parked.add(attempt)
    attempt()
  }

  private answers(fetch: Fetch) {
    let left = fetch.maxBytes
    return fetch.partitions.map((asked): readonly [number, Answer] => {
      const due = this.logs[asked.partition]!.filter(({ last }) => last >= asked.offset).map(({ bytes }) => bytes)
      const first = due[0]?.length ?? 0
      const room = Math.max(Math.min(asked.maxBytes, left), left === fetch.maxBytes ? first : 0)
      const total = due.reduce((sum, bytes) => sum + bytes.length, 0)
      const records = Buffer.concat(due, room < first ? 0 : Math.min(room, total))
      const answer = { records, ...this.script(asked) }
      left -= answer.records.length
      return [asked.partition, answer]
    })
  }

  private response(answers: Array<readonly [number, Answer]>, version: number) {
    const writer = Writer.create().appendInt32(this.throttleMs).appendInt16(0).appendInt32(0)
    const partition = (_writer: Writer, [index, answer]: readonly [number, Answer]) => {
      const end = BigInt((this.logs[index]!.at(-1)?.last ?? -1) + 1)
      writer
        .appendInt32(index)
        .appendInt16(answer.errorCode ?? 0)
        .appendInt64(end)
        .appendInt64(end)
        .appendInt64(0n)
        .appendArray([...(answer.aborted ?? [])], (_, [id, first]) => writer.appendInt64(id).appendInt64(BigInt(first)))
        .appendInt32(-1)
        .appendBytes(answer.records)
      if (answer.divergesAt === undefined) writer.appendTaggedFields()
      else
        writer
          .append(Buffer.from([1, 0, 13, 0, 0, 0, 0]))
          .appendInt64(BigInt(answer.divergesAt))
          .appendTaggedFields()
    }
    const named = () => (version < 13 ? writer.appendString(topic) : writer.appendUUID("7".repeat(32)))
    return writer
      .appendArray([answers], () => named().appendArray(answers, partition, true, false))
      .appendTaggedFields().buffer
  }
}

export const fakeBroker = (...logs: ReadonlyArray<ReadonlyArray<Stored>>) =>
  Effect.gen(function* () {
    const broker = new FakeBroker(logs)
    broker.address = yield* listen((socket) => broker.accept(socket))
    return broker
  })
