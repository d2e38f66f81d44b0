/** One connection to one broker, opened on demand, that carries one request at a time. */
import { apiVersionsV3, type Callback, Connection, type ConnectionOptions } from "@platformatic/kafka"
import type { Socket } from "node:net"
import { classify, type Failure, tooOld, wantsSasl } from "./failures.ts"

/** Where a broker listens. */
export interface Address {
  readonly host: string
  readonly port: number
}

/** `host:port`, for messages and as a key. */
export const addressLabel = ({ host, port }: Address): string => `${host.includes(":") ? `[${host}]` : host}:${port}`

/** The keys and versions of Fetch and Metadata. */
export const apis = { fetch: { key: 1, version: 13 }, metadata: { key: 3, version: 12 } } as const

// The connection throws from its listener on some bytes that are not Kafka's, which would end the process.
const guard = (socket: Socket): void => {
  const emit = socket.emit.bind(socket) as (...event: Array<unknown>) => boolean
  socket.emit = (...event: Array<unknown>) => {
    try {
      return emit(...event)
    } catch {
      socket.destroy(new Error("what it sent is not Kafka's protocol"))
      return true
    }
  }
}

export class Link {
  readonly address: Address
  private readonly clientId: string
  private readonly options: ConnectionOptions
  private connection: Connection | undefined
  private pending: ((failure: Failure) => void) | undefined
  /** True from the check of versions, which needs no authentication, until the first answer that does. */
  private unproven = false

  constructor(address: Address, clientId: string, options: ConnectionOptions) {
    this.address = address
    this.clientId = clientId
    this.options = options
  }

  get busy(): boolean {
    return this.pending !== undefined
  }

  get bytesRead(): number {
    return this.connection?.socket?.bytesRead ?? 0
  }

  /** Calls back once, unless the link is closed first. After a failure, the next request connects again. */
  request<A>(
    send: (connection: Connection, done: Callback<A>) => void,
    onAnswer: (answer: A) => void,
    onFailure: (failure: Failure) => void
  ): void {
    this.pending = onFailure
    const proceed = (connection: Connection): void =>
      send(
        connection,
        this.step(connection, (answer) => {
          this.pending = undefined
          this.unproven = false
          onAnswer(answer)
        })
      )
    if (this.connection === undefined) this.connect(proceed)
    else proceed(this.connection)
  }

  /** Drops the connection at once, with any request on it. */
  close(): void {
    const { connection } = this
    this.connection = this.pending = undefined
    connection?.close(() => {})
    connection?.socket?.destroy()
  }

  private connect(proceed: (connection: Connection) => void): void {
    const connection = new Connection(this.clientId, this.options)
    this.connection = connection
    this.unproven = false
    connection.on("error", (error) => this.broken(connection, error))
    // Deferred, since a request that fails with the connection knows the reason and is told just after this event.
    connection.on("close", () => queueMicrotask(() => this.broken(connection, new Error("it closed the connection"))))
    const onVersions = this.step<apiVersionsV3.ApiVersionsResponse>(connection, ({ apiKeys }) => {
      const offered = Object.values(apis).every(({ key, version }) =>
        apiKeys.some((api) => api.apiKey === key && api.minVersion <= version && version <= api.maxVersion)
      )
      if (!offered) return this.fail(tooOld(addressLabel(this.address)))
      this.unproven = this.options.sasl === undefined
      proceed(connection)
    })
    const onConnected = this.step<void>(connection, () =>
      apiVersionsV3.api(connection, "effect-sarama", "0", onVersions)
    )
    try {
      void connection.connect(this.address.host, this.address.port, onConnected)
      guard(connection.socket)
    } catch (error) {
      connection.emit("error", error)
    }
  }

  private step<A>(connection: Connection, next: (answer: A) => void): Callback<A> {
    return (error, answer) => {
      if (error) this.broken(connection, error)
      else if (connection === this.connection) next(answer as A)
    }
  }

  private broken(connection: Connection, error: Error): void {
    if (connection !== this.connection) return
    const address = addressLabel(this.address)
    this.fail(this.unproven && error.message === "Connection closed" ? wantsSasl(address) : classify(address, error))
  }

  private fail(failure: Failure): void {
    const { pending } = this
    this.close()
    pending?.(failure)
  }
}
