import { isIPv6 } from "node:net"
import * as Check from "./shared/check.ts"

export interface Broker {
  readonly host: string
  readonly port: number
}

/** Which of the two security options are set. */
interface Security {
  readonly tls: boolean
  readonly sasl: boolean
}

const defaultPort = 9092

const schemes = new Map<string, Security>([
  ["plaintext", { tls: false, sasl: false }],
  ["ssl", { tls: true, sasl: false }],
  ["sasl_plaintext", { tls: false, sasl: true }],
  ["sasl_ssl", { tls: true, sasl: true }]
])

const checkScheme = (scheme: string, security: Security): void => {
  const promised = schemes.get(scheme.toLowerCase())
  if (promised === undefined) {
    throw Check.invalid("brokers", `has the prefix ${scheme}://, which is not one of Kafka's. Leave it out`)
  }
  for (const option of ["tls", "sasl"] as const) {
    if (promised[option] === security[option]) continue
    const conflict = promised[option] ? `is not set. Set ${option}` : `is set. Leave out ${option}`
    throw Check.invalid("brokers", `has the prefix ${scheme}://, but ${option} ${conflict}, or the prefix`)
  }
}

const parseOne = (entry: string, security: Security): Broker => {
  // The entry is not shown here, since what precedes the @ may be a password.
  if (entry.includes("@")) throw Check.invalid("brokers", "must not hold credentials. Put them in sasl")
  const [, scheme, address = ""] = /^(?:([\w+-]+):\/\/)?(.*?)\/?$/.exec(entry) ?? []
  if (scheme !== undefined) checkScheme(scheme, security)
  if (isIPv6(address)) {
    if (!/[^:]:\d{4}$/.test(address)) return { host: address, port: defaultPort }
    throw Check.expected("brokers", "[address]:port for IPv6, to tell the port from the address", entry)
  }
  const [, ipv6, name, digits] = /^(?:\[(.+)\]|([\w.-]+))(?::(\d+))?$/.exec(address) ?? []
  const host = ipv6 !== undefined && isIPv6(ipv6) ? ipv6 : name
  const port = digits === undefined ? defaultPort : Number(digits)
  if (host !== undefined && !/^\d+$/.test(host) && port >= 1 && port <= 65_535) return { host, port }
  throw Check.expected("brokers", "host:port entries, with ports from 1 to 65535", entry)
}

/** Reads a broker list as people type it. */
export const parse = (input: unknown, security: Security): ReadonlyArray<Broker> => {
  const texts: ReadonlyArray<unknown> = Array.isArray(input) ? input : [input]
  if (!texts.every((text) => typeof text === "string")) {
    throw Check.expected("brokers", "a text or a list of texts", input)
  }
  const entries = texts.flatMap((text) => text.split(/[\s,;]+/)).filter((entry) => entry !== "")
  if (entries.length === 0) throw Check.invalid("brokers", `must name at least one broker, such as "localhost:9092"`)
  return entries.map((entry) => parseOne(entry, security))
}

/** `host:port` entries, separated by commas. */
export const format = (brokers: ReadonlyArray<Broker>): string =>
  brokers.map(({ host, port }) => `${isIPv6(host) ? `[${host}]` : host}:${port}`).join(",")
