/**
 * Tells whether a plaintext client has been sent to a TLS port. Such a broker just hangs up, as does a proxy whose
 * broker is still starting, so only a handshake can tell the two apart.
 */
import * as Effect from "effect/Effect"
import { connect } from "node:tls"
import type { Settings } from "../../../Connection.ts"
import * as KafkaError from "../../../KafkaError.ts"
import type * as Port from "../../../Port.ts"
import * as Brokers from "../../brokers.ts"

/** Fails with `TlsFailed` if one of the brokers answers a TLS handshake, and otherwise waits until interrupted. */
export const detect = (brokers: Settings["brokers"]): Port.Io<never> =>
  Effect.callback((resume) => {
    const sockets = brokers.map((broker) => {
      const found = (): void => {
        close()
        const message = `The broker at ${Brokers.format([broker])} speaks TLS on this port. Set tls.`
        resume(Effect.fail(KafkaError.make({ _tag: "TlsFailed", message })))
      }
      // Nothing is sent over it, so it does not matter whose certificate it is.
      return connect({ ...broker, rejectUnauthorized: false }, found).on("error", (error: NodeJS.ErrnoException) => {
        if (error.code?.includes("ALERT")) found()
      })
    })
    const close = (): void => sockets.forEach((socket) => socket.destroy())
    return Effect.sync(close)
  })
