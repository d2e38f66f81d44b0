/** A connection to one broker. It opens on demand, negotiates versions, logs in, and carries one request at a time. */
import type { Settings } from "@effect-sarama/core/Connection"
import { advice } from "@effect-sarama/core/internal/shared/advertised"
import type { Lease, Login } from "@effect-sarama/core/internal/shared/login"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import { type API, apiVersionsV0, protocolAPIsById, ResponseError } from "@platformatic/kafka"
import { Channel, Closed } from "./channel.ts"
import * as Sasl from "./sasl.ts"
import * as Tls from "./tls.ts"
import type { Tuning } from "./tuning.ts"

/** Where a broker listens. */
export interface Address {
  readonly host: string
  readonly port: number
}

/** `host:port`, for messages and as a key. */
export const addressLabel = ({ host, port }: Address): string => `${host.includes(":") ? `[${host}]` : host}:${port}`

/** What the connections of one client share. */
export interface Client {
  readonly settings: Settings
  readonly tuning: Tuning
  readonly openSocket: Tls.OpenSocket
  readonly login: Login
  readonly token: (() => Promise<Lease>) | undefined
  /** The highest version of each request, by its key, at the broker that answered last. Empty until one has. */
  maxVersions: ReadonlyMap<number, number>
}

export class Connection {
  readonly address: Address
  isBusy = false
  channel: Channel | undefined
  private readonly client: Client
  private versions: apiVersionsV0.ApiVersionsResponse["apiKeys"] | undefined
  private logInAgainAt = Infinity

  constructor(client: Client, address: Address) {
    this.client = client
    this.address = address
  }

  /**
   * Sends a request with the last of the codecs that the broker has. Error codes are left in the answer. It rejects
   * with a `KafkaError`, as after `silenceMs` without a byte, and the next request connects again.
   */
  async request<Args extends Array<unknown>, A>(
    codecs: ReadonlyArray<API<Args, A>>,
    argsFor: (version: number) => Args,
    silenceMs: number
  ): Promise<A> {
    this.isBusy = true
    try {
      // A new connection needs no timer, and no broker refuses it for coming too soon, as re-authentication can be.
      if (performance.now() >= this.logInAgainAt) this.close()
      const isOpen = this.channel !== undefined && this.channel.error === undefined
      const channel = isOpen ? this.channel! : await this.open()
      const codec = this.negotiate(codecs)
      channel.closeAfterSilence(silenceMs)
      const answer = await codec.async(channel.forCodecs, ...argsFor(codec.version)).catch((error: unknown) => {
        if (error instanceof ResponseError) return error.response as A
        throw error
      })
      channel.closeAfterSilence(this.client.tuning.idleMs)
      if (!isOpen) {
        this.client.login.accepted()
        this.client.maxVersions = new Map(this.versions!.map(({ apiKey, maxVersion }) => [apiKey, maxVersion]))
      }
      return answer
    } catch (error) {
      this.close()
      throw KafkaError.isKafkaError(error) ? error : this.explain(error as Error)
    } finally {
      this.isBusy = false
    }
  }

  /** Drops the socket at once, and fails any request on it. */
  close(): void {
    this.channel?.close()
  }

  private async open(): Promise<Channel> {
    const { openSocket, settings, token, tuning } = this.client
    this.versions = undefined
    const channel = (this.channel = new Channel(openSocket(this.address), settings.clientId))
    channel.closeAfterSilence(tuning.setupTimeoutMs)
    this.versions = (await apiVersionsV0.api.async(channel.forCodecs, "", "")).apiKeys
    if (settings.sasl !== undefined) {
      const lease = await token?.()
      const startedAt = performance.now()
      const sessionMs = await Sasl.logIn(channel, this.negotiate(Sasl.codecs), settings.sasl, lease)
      this.logInAgainAt = sessionMs > 0 ? startedAt + 0.8 * sessionMs : Infinity
    }
    return channel
  }

  private negotiate<Codec extends { key: number; version: number }>(codecs: ReadonlyArray<Codec>): Codec {
    const { key, version: lowest } = codecs[0]!
    const { maxVersion = -1, minVersion = 0 } = this.versions!.find(({ apiKey }) => apiKey === key) ?? {}
    const codec = codecs.findLast(({ version }) => minVersion <= version && version <= maxVersion)
    if (codec !== undefined) return codec
    const message = `${addressLabel(this.address)} offers no version of ${protocolAPIsById[key]} from ${lowest} to ${codecs.at(-1)!.version}. Use Kafka.layer.`
    throw KafkaError.make({ _tag: "Unsupported", message })
  }

  /** Keeps nothing of the error itself, which may hold a secret. */
  private explain(error: Error): KafkaError.KafkaError {
    const { login, maxVersions, settings } = this.client
    const broker = addressLabel(this.address)
    const hint = advice(settings, this.address.host, this.address.port)
    const refusal = Tls.refusal(broker, error) ?? Sasl.refusal(broker, error)
    if (refusal !== undefined) {
      return login.refused(KafkaError.make({ ...refusal, message: refusal.message + hint }))
    }
    // The SCRAM exchange wraps a socket's error, and so does a connection to a name with several addresses.
    const root = (error.cause ?? (error as AggregateError).errors?.[0] ?? error) as NodeJS.ErrnoException
    const message = `No answer from ${broker}: ${root.message.replace(/\.$/, "")}.${hint}`
    const hungUp = root === Closed.hungUp || root.code === "ECONNRESET"
    const likely = hungUp && maxVersions.size === 0 ? this.whyHungUp(broker) : undefined
    return KafkaError.make({ _tag: "Unreachable", message }, likely && KafkaError.make(likely))
  }

  /** Only a guess, since a broker that is starting, or its proxy, hangs up in the same way. */
  private whyHungUp(broker: string): KafkaError.Reason | undefined {
    const { sasl, tls } = this.client.settings
    if (tls !== undefined && this.versions === undefined) {
      return { _tag: "TlsFailed", message: `${broker} hung up during the TLS handshake. Check that it speaks TLS.` }
    }
    if (sasl !== undefined || this.versions === undefined) return undefined
    return { _tag: "AuthenticationFailed", message: `${broker} hung up as if it needs SASL. Set the sasl option.` }
  }
}
