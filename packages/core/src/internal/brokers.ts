/** Lists of bootstrap brokers. */
import { isIPv6 } from "node:net"
import * as Check from "./shared/check.ts"

export interface Broker {
  readonly host: string
  readonly port: number
}

/** Whether TLS and SASL are in use, as far as a prefix such as `SASL_SSL://` says. */
interface Security {
  readonly tls?: boolean
  readonly sasl?: boolean
}

const defaultPort = 9092

/** The values of Kafka's `security.protocol`. */
export const protocols: Readonly<Record<string, Security>> = {
  PLAINTEXT: { tls: false, sasl: false },
  SSL: { tls: true, sasl: false },
  SASL_PLAINTEXT: { tls: false, sasl: true },
  SASL_SSL: { tls: true, sasl: true }
}

// The last two are Heroku's.
const prefixes = new Map(Object.entries<Security>({ ...protocols, "KAFKA+SSL": { tls: true }, KAFKA: {} }))

const parseAddress = (field: string, address: string): Broker => {
  if (isIPv6(address)) {
    if (!/[^:]:\d{4}$/.test(address)) return { host: address, port: defaultPort }
    throw Check.expected(field, "[address]:port for IPv6, to tell the port from the address", address)
  }
  const [, ipv6, name, digits] = /^(?:\[(.+)\]|([\w.-]+))(?::(\d+))?$/.exec(address) ?? []
  const host = ipv6 !== undefined && isIPv6(ipv6) ? ipv6 : name
  const port = digits === undefined ? defaultPort : Number(digits)
  if (host !== undefined && !/^\d+$/.test(host) && port >= 1 && port <= 65_535) return { host, port }
  throw Check.expected(field, "host:port entries, with ports from 1 to 65535", address)
}

/** Reads a broker list as people type it. */
export const parse = (
  field: string,
  input: unknown
): { readonly brokers: ReadonlyArray<Broker>; readonly security: Security } => {
  const texts: ReadonlyArray<unknown> = Array.isArray(input) ? input : [input]
  if (!texts.every((text) => typeof text === "string")) throw Check.expected(field, "a text or a list of texts", input)
  // Checked before any entry is shown, since a URL or a connection string may hold a password.
  if (/[@=]/.test(texts.join())) throw Check.invalid(field, "must hold no credentials or settings, only addresses")
  const entries = texts.flatMap((text) => text.split(/[\s,;]+/)).filter((entry) => entry !== "")
  if (entries.length === 0) throw Check.invalid(field, `must name at least one broker, such as "localhost:9092"`)
  let security: Security = {}
  const brokers = entries.map((entry) => {
    const [, prefix = "kafka", address = ""] = /^(?:([\w+-]+):\/\/)?(.*?)\/?$/.exec(entry) ?? []
    const said = prefixes.get(prefix.toUpperCase())
    if (said === undefined)
      throw Check.invalid(field, `has the prefix ${prefix}://, which is not Kafka's. Leave it out`)
    if (Object.entries(said).some(([part, isOn]) => security[part as keyof Security] === !isOn)) {
      throw Check.invalid(field, "has prefixes that contradict each other")
    }
    security = { ...security, ...said }
    return parseAddress(field, address)
  })
  return { brokers, security }
}

/** `host:port` entries, separated by commas. */
export const format = (brokers: ReadonlyArray<Broker>): string =>
  brokers.map(({ host, port }) => `${isIPv6(host) ? `[${host}]` : host}:${port}`).join(",")
