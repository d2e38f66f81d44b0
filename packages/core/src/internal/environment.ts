/** Connection options from `KAFKA_*` variables. No error from here shows a value that may be a secret. */
import * as Config from "effect/Config"
import * as ConfigProvider from "effect/ConfigProvider"
import * as Redacted from "effect/Redacted"
import * as Schema from "effect/Schema"
import { readFileSync } from "node:fs"
import * as KafkaError from "../KafkaError.ts"
import type * as Credentials from "./credentials.ts"
import * as Check from "./shared/check.ts"
import { type Stated, type Variable, variables } from "./variables.ts"

const readFile = (name: string, path: string): string => {
  try {
    return new TextDecoder().decode(readFileSync(path.trim())).replace(/[\r\n]\s*$/, "")
  } catch (error) {
    throw Check.invalid(name, `must name a file that can be read (${(error as NodeJS.ErrnoException).code})`)
  }
}

type Given = Variable & { readonly text: string }

const statedBy = ({ name, isFile, read, text }: Given): Stated => read(name, isFile ? readFile(name, text) : text)

/** What the variables state together, and which of them stated each part. */
const combine = (given: ReadonlyArray<Given>) => {
  const stated: Record<string, unknown> = {}
  const by: Record<string, string> = {}
  // KAFKA_TLS=false turns TLS off while its other variables stay in place, and so for SASL.
  const off = given.flatMap((one) => (one.isSwitch && !statedBy(one)[one.part!] ? [one.part] : []))
  for (const one of given.filter(({ isSwitch, part }) => isSwitch || !off.includes(part))) {
    for (const [key, value] of Object.entries({ ...(one.part && { [one.part]: true }), ...statedBy(one) })) {
      if (key in stated && stated[key] !== value) {
        throw Check.invalid(one.name, `contradicts ${by[key]}. Change or unset one of them`)
      }
      stated[key] = value
      by[key] ??= one.name
    }
  }
  return { stated: stated as Stated, by }
}

const optionsOf = (given: ReadonlyArray<Given>) => {
  const { stated, by } = combine(given)
  const { brokers, clientId, rack, connectTimeout, ca, cert, key, passphrase, verify, verifyHostname } = stated
  if (brokers === undefined) {
    throw Check.invalid("KAFKA_BROKERS", "is not set. Set it to the cluster's address, such as localhost:9092")
  }
  const needed = <A>(name: string, value: A | undefined, cause: string | undefined): A => {
    if (value !== undefined) return value
    throw Check.invalid(name, `is not set, but is needed with ${cause}`)
  }
  if (key !== undefined) needed("KAFKA_TLS_CERT", cert, by.key)
  if ((cert ?? passphrase) !== undefined) needed("KAFKA_TLS_KEY", key, by.cert ?? by.passphrase)
  if (verifyHostname && verify === false) throw Check.invalid(by.verifyHostname!, `contradicts ${by.verify}`)

  const redacted = (text: string | undefined) => (text === undefined ? undefined : Redacted.make(text))
  const tls: Credentials.Tls = {
    ca,
    cert,
    key: redacted(key),
    passphrase: redacted(passphrase),
    verify,
    verifyHostname
  }
  const sasl = (): Credentials.Sasl => ({
    mechanism: needed("KAFKA_SASL_MECHANISM", stated.mechanism ?? (stated.isApiKey && "plain"), by.sasl),
    username: needed("KAFKA_SASL_USERNAME", stated.username, by.sasl),
    password: Redacted.make(needed("KAFKA_SASL_PASSWORD", stated.password, by.sasl))
  })
  return {
    brokers,
    clientId,
    rack,
    connectTimeout,
    tls: (stated.tls ?? stated.isApiKey) ? tls : undefined,
    sasl: stated.sasl ? sasl() : undefined
  }
}

const textAt = (path: string | ConfigProvider.Path): Config.Config<string | undefined> =>
  Config.withDefault(Config.schema(Schema.String, path), undefined)

const Children = Schema.Record(Schema.String, Schema.UndefinedOr(Schema.String))

/** The `KAFKA_` names that are set. Effect lists an environment as a tree, with a level for each underscore. */
const namesUnder = (path: ReadonlyArray<string>): Config.Config<ReadonlyArray<string>> =>
  Config.flatMap(Config.all([textAt(path), Config.withDefault(Config.schema(Children, path), {})]), ([text, level]) => {
    const keys = Object.keys(level).filter((key) => path.length > 0 || /^KAFKA(_|$)/.test(key))
    // Effect takes KAFKA_PORT_9092 for a list of 9,093 entries, so of a numbered level only the first ten are read.
    const children = keys.length > 0 || !/\D/.test(path.at(-1) ?? "") ? keys : "0123456789".split("")
    return Config.map(Config.all(children.map((key) => namesUnder([...path, key]))), (names) =>
      names.flat().concat(text ? path.join("_") : [])
    )
  })

const aboutSecurity = /_(SSL|M?TLS|SASL|JAAS|SCRAM|KERBEROS|KEYSTORE|TRUSTSTORE|SECURITY|CE?RT|CA(_|$))/
// Kubernetes injects the first two for every Service. The rest belong to the application, or to other servers.
const notOurs = /_(SERVICE_HOST|PORT|TOPICS?|GROUP|SCHEMA_REGISTRY|ZOOKEEPER|PROTOCOL_MAP)(_|$)/

const refuseUnknown = (names: ReadonlyArray<string>, known: ReadonlyArray<Variable>): void => {
  const unknown = names.find(
    (name) => aboutSecurity.test(name) && !notOurs.test(name) && !known.some((variable) => variable.name === name)
  )
  if (unknown === undefined) return
  throw Check.invalid(
    unknown,
    "is not a variable that this client reads, and ignoring it could weaken the connection. Unset it, or use " +
      "KAFKA_TLS, KAFKA_TLS_{CA,CERT,KEY,PASSPHRASE,VERIFY,VERIFY_HOSTNAME} or KAFKA_SASL_{MECHANISM,USERNAME,PASSWORD}"
  )
}

/** A `ConfigError` takes its message from `toString`, which by default starts with the name of the class. */
class VariableError extends ConfigProvider.SourceError {
  override toString(): string {
    return this.message
  }
}

/** The options that the variables give. Known names are asked for one by one, since not every provider lists its own. */
export const config = Config.flatMap(namesUnder([]), (names) => {
  const known = variables()
  return Config.flatMap(Config.all(known.map(({ name }) => textAt(name))), (texts) => {
    try {
      refuseUnknown(names, known)
      return Config.succeed(optionsOf(known.flatMap((one, at) => (texts[at] ? [{ ...one, text: texts[at] }] : []))))
    } catch (error) {
      if (!KafkaError.isKafkaError(error)) throw error
      return Config.fail(new VariableError({ message: error.message }))
    }
  })
})
