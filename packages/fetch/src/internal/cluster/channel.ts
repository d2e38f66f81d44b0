/**
 * Kafka's framing on a socket, one request at a time. It stands in for platformatic's `Connection`, which prints
 * credentials under `DEBUG=*` and gives up on an answer that arrives slowly.
 */
import { type Callback, type Connection, Reader, type ResponseParser, Writer } from "@platformatic/kafka"
import type { Socket } from "node:net"

/** Why a channel closed, where the socket gives no error. */
export const Closed = {
  hungUp: new Error("it closed the connection"),
  silent: new Error("it fell silent"),
  tlsAlert: new Error("it speaks TLS"),
  garbage: new Error("what it sent is not Kafka's protocol")
} as const

const sizeBytes = 4
const headerBytes = 8

export class Channel {
  /** What closed it. */
  error: Error | undefined
  /** When the latest answer began to arrive. */
  answerStartedAt = 0
  private readonly socket: Socket
  private readonly clientId: string
  private correlationId = 0
  private pending: Callback<Reader> | undefined
  private received = Writer.create()
  private expectedBytes: number | undefined

  constructor(socket: Socket, clientId: string) {
    this.socket = socket
    this.clientId = clientId
    socket.on("error", (error) => this.close(error)).on("close", () => this.close())
    socket.on("data", (chunk: Buffer) => this.onData(chunk))
    socket.on("timeout", () => {
      // After a blocked event loop, timers run before the bytes that came meanwhile are read.
      const { bytesRead } = socket
      setImmediate(() => socket.bytesRead === bytesRead && this.close(Closed.silent))
    })
  }

  /** What platformatic's codecs take. They call only `send`. */
  get forCodecs(): Connection {
    return this as unknown as Connection
  }

  /** How much of an unfinished answer has arrived. */
  get receivedBytes(): number {
    return this.received.length
  }

  /** Closes the channel once nothing has been sent or received for this long. */
  closeAfterSilence(ms: number): void {
    this.socket.setTimeout(Math.min(ms, 2 ** 31 - 1))
  }

  send<A>(
    key: number,
    version: number,
    createPayload: () => Writer,
    parse: ResponseParser<A>,
    requestHasTags: boolean,
    responseHasTags: boolean,
    done: Callback<A>
  ): void {
    if (this.error !== undefined) return done(this.error)
    const id = (this.correlationId = (this.correlationId + 1) & 0x7fffffff)
    const request = Writer.create().appendInt16(key).appendInt16(version).appendInt32(id)
    request.appendString(this.clientId, false)
    if (requestHasTags) request.appendTaggedFields()
    this.socket.write(request.appendFrom(createPayload()).prependLength().buffer)
    this.pending = (error, reader) => {
      if (reader === undefined) return done(error)
      let answer: A
      try {
        if (responseHasTags) reader.readTaggedFields()
        answer = parse(id, key, version, reader) as A
      } catch (thrown) {
        return done(thrown as Error)
      }
      done(null, answer)
    }
  }

  close(error: Error = Closed.hungUp): void {
    const { pending } = this
    this.error ??= error
    this.pending = undefined
    this.socket.destroy()
    pending?.(this.error)
  }

  private onData(chunk: Buffer): void {
    const { pending, received } = this
    if (received.length === 0) {
      if (this.correlationId === 1 && chunk[0] === 0x15 && chunk[1] === 3) return this.close(Closed.tlsAlert)
      this.answerStartedAt = performance.now()
    }
    if (received.append(chunk).length < (this.expectedBytes ?? headerBytes)) return
    const reader = Reader.from(received)
    this.expectedBytes = sizeBytes + reader.readInt32()
    if (pending === undefined || reader.readInt32() !== this.correlationId || received.length > this.expectedBytes) {
      return this.close(Closed.garbage)
    }
    if (received.length < this.expectedBytes) return
    this.received = Writer.create()
    this.pending = this.expectedBytes = undefined
    try {
      pending(null, reader)
    } catch {
      // The SCRAM exchange throws on an answer that it cannot parse.
      this.pending = pending
      this.close(Closed.garbage)
    }
  }
}
