/** Sockets to brokers, with or without TLS. */
import type { Settings } from "@effect-sarama/core/Connection"
import * as Check from "@effect-sarama/core/internal/shared/check"
import type { Reason } from "@effect-sarama/core/KafkaError"
import * as Redacted from "effect/Redacted"
import * as net from "node:net"
import * as tls from "node:tls"
import { Closed } from "./channel.ts"

/** Starts to connect. */
export type OpenSocket = (address: { readonly host: string; readonly port: number }) => net.Socket

/** Well within the four minutes after which Azure's load balancers forget a connection. */
const keepAliveMs = 30_000

const tlsOptions = (settings: NonNullable<Settings["tls"]>): tls.ConnectionOptions => {
  const { ca, cert, key, passphrase, verify, verifyHostname } = settings
  try {
    const secureContext = tls.createSecureContext({
      // Node's own list leaves out authorities that were added to the system, which the default reader trusts.
      ca: ca ?? (verify ? [...tls.getCACertificates("default"), ...tls.getCACertificates("system")] : []),
      cert,
      key: key && Redacted.value(key),
      passphrase: passphrase && Redacted.value(passphrase)
    })
    const checkServerIdentity = verifyHostname ? tls.checkServerIdentity : () => undefined
    return { secureContext, rejectUnauthorized: verify, checkServerIdentity }
  } catch (error) {
    throw Check.invalid("tls", `is refused by Node.js, with the code ${(error as NodeJS.ErrnoException).code}`)
  }
}

/** Throws `InvalidConfig` for TLS settings that Node.js refuses. */
export const opener = (settings: Settings, keepAlive: boolean): OpenSocket => {
  const secure = settings.tls && tlsOptions(settings.tls)
  return ({ host, port }) => {
    const socket = secure
      ? tls.connect({ ...secure, host, port, ...(net.isIP(host) === 0 && { servername: host }) })
      : net.connect({ host, port })
    return socket.setNoDelay(true).setKeepAlive(keepAlive, keepAliveMs)
  }
}

const certificateCode = /CERT|SELF_SIGNED|^UNABLE_TO_|^INVALID_(CA|PURPOSE)$|^HOSTNAME_MISMATCH$|^ERR_SSL_.*HANDSHAKE/

/** The reason, if an error shows that TLS is set up wrongly. */
export const refusal = (broker: string, error: NodeJS.ErrnoException): Reason | undefined => {
  if (error === Closed.tlsAlert) return { _tag: "TlsFailed", message: `${broker} speaks TLS. Set the tls option.` }
  const { code = "" } = error
  if (!certificateCode.test(code) && code !== "ERR_SSL_WRONG_VERSION_NUMBER") return undefined
  const message = `TLS with ${broker} failed: ${code}. Check tls.ca, tls.cert, tls.verifyHostname and the broker's certificate.`
  return { _tag: "TlsFailed", message }
}
