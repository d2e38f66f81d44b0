import { Connection, Kafka } from "@effect-sarama/core"
import { afterAll, describe, expect, it } from "@effect/vitest"
import { Config, ConfigProvider, Effect, Layer, Redacted } from "effect"
import { createPrivateKey, randomUUID, X509Certificate } from "node:crypto"
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { inspect } from "node:util"
import { makeCertificates, passphrase } from "../../../test/system/security/certificates.ts"
import { variables } from "../src/internal/variables.ts"

const folder = mkdtempSync(join(tmpdir(), "environment-"))
afterAll(() => rmSync(folder, { recursive: true }))
const { ca, otherCa, client, encryptedClientKey } = makeCertificates(folder)

const file = (content: string | Uint8Array) => {
  const path = join(folder, randomUUID())
  writeFileSync(path, content)
  return path
}

type Env = Record<string, string>

/** The settings, with their secrets in the clear. */
const from = (provider: ConfigProvider.ConfigProvider) =>
  Effect.map(Effect.flatMap(Connection.config.parse(provider), Connection.resolve), ({ sasl, tls, ...rest }) => ({
    ...rest,
    tls: tls && { ...tls, key: tls.key && Redacted.value(tls.key) },
    sasl: sasl && "password" in sasl ? { ...sasl, password: Redacted.value(sasl.password) } : sasl
  }))
const fromEnv = (env: Env) => from(ConfigProvider.fromEnv({ env: { KAFKA_BROKERS: "a", ...env } }))

const secret = "a-secret-text"
const user = { KAFKA_SASL_MECHANISM: "PLAIN", KAFKA_SASL_USERNAME: "app", KAFKA_SASL_PASSWORD: secret }
const plain = { mechanism: "plain", username: "app", password: secret }
const verified = { verify: true, verifyHostname: true }
const mutual = { ca, ...client }
const login = (module: string, options = `username="app" password="${secret}"`) =>
  `org.apache.kafka.common.security.${module}LoginModule required ${options};`

describe("the environment", () => {
  const read: Record<string, readonly [Env, object]> = {
    "Confluent's client properties": [
      {
        KAFKA_BROKERS: "",
        KAFKA_BOOTSTRAP_SERVERS: "b:1",
        KAFKA_SECURITY_PROTOCOL: "SASL_SSL",
        KAFKA_SASL_JAAS_CONFIG: login("plain.Plain", `username='app'   password='${secret}'`),
        KAFKA_SSL_ENDPOINT_IDENTIFICATION_ALGORITHM: "https",
        KAFKA_CLIENT_RACK: "eu-1a"
      },
      { brokers: [{ host: "b", port: 1 }], tls: verified, sasl: plain, rack: "eu-1a" }
    ],
    "a Confluent Cloud key": [
      { KAFKA_API_KEY: "app", KAFKA_API_SECRET: secret },
      { tls: verified, sasl: plain }
    ],
    "librdkafka's properties": [
      {
        KAFKA_SECURITY_PROTOCOL: "ssl",
        KAFKA_SSL_CA_LOCATION: file(ca),
        KAFKA_SSL_CERTIFICATE_LOCATION: file(client.cert),
        KAFKA_SSL_KEY_LOCATION: file(encryptedClientKey),
        KAFKA_SSL_KEY_PASSWORD: passphrase,
        KAFKA_SSL_ENDPOINT_IDENTIFICATION_ALGORITHM: "none"
      },
      { tls: { ...mutual, key: encryptedClientKey, verify: true, verifyHostname: false }, sasl: undefined }
    ],
    "Strimzi's secrets": [
      {
        KAFKA_SECURITY_PROTOCOL: "SASL_SSL",
        KAFKA_SSL_TRUSTSTORE_TYPE: "PEM",
        KAFKA_SSL_TRUSTSTORE_CERTIFICATES: ca,
        KAFKA_SSL_KEYSTORE_TYPE: "PEM",
        KAFKA_SSL_KEYSTORE_CERTIFICATE_CHAIN: client.cert,
        KAFKA_SSL_KEYSTORE_KEY: client.key,
        KAFKA_SASL_MECHANISM: "SCRAM-SHA-512",
        KAFKA_SASL_JAAS_CONFIG: login("scram.Scram", String.raw`password="a\"b\\ c;'" username=app`)
      },
      { tls: mutual, sasl: { mechanism: "scram-sha-512", username: "app", password: `a"b\\ c;'` } }
    ],
    "Strimzi's secrets, named after their keys": [
      { KAFKA_CA_CRT: ca, KAFKA_USER_CRT: client.cert, KAFKA_USER_KEY: client.key },
      { tls: mutual }
    ],
    "Bitnami's names": [
      {
        KAFKA_CFG_SECURITY_PROTOCOL: "SASL_SSL",
        KAFKA_TLS_TYPE: "PEM",
        KAFKA_TLS_TRUSTSTORE_FILE: file(ca),
        KAFKA_CLIENT_SASL_MECHANISM: "scram_sha256",
        KAFKA_CLIENT_USERS: "app",
        KAFKA_CLIENT_PASSWORDS_FILE: file(secret)
      },
      { tls: { ca }, sasl: { ...plain, mechanism: "scram-sha-256" } }
    ],
    "Heroku's names": [
      {
        KAFKA_BROKERS: "",
        KAFKA_URL: "kafka+ssl://b:1,kafka+ssl://c:1",
        KAFKA_TRUSTED_CERT: ca + otherCa,
        KAFKA_CLIENT_CERT: client.cert,
        KAFKA_CLIENT_CERT_KEY: client.key
      },
      { brokers: [{ host: "b" }, { host: "c" }], tls: { ...mutual, ...verified, ca: ca + otherCa } }
    ],
    "a protocol before the address": [
      { KAFKA_BROKERS: "SASL_SSL://a:1", ...user },
      { tls: verified, sasl: plain }
    ],
    "SASL without TLS": [
      { KAFKA_SECURITY_PROTOCOL: "SASL_PLAINTEXT", ...user },
      { tls: undefined, sasl: plain }
    ],
    KAFKA_TLS_ENABLED: [{ KAFKA_TLS_ENABLED: "true" }, { tls: verified }],
    "KAFKA_SSL=Yes": [{ KAFKA_SSL: " Yes" }, { tls: verified }],
    "KAFKA_TLS=NO": [{ KAFKA_TLS: "NO" }, { tls: undefined }],
    "a flag that skips checks": [{ KAFKA_TLS_INSECURE_SKIP_VERIFY: "1" }, { tls: { verify: false } }],
    "a switch that is off, whatever goes with it": [
      { KAFKA_TLS: "Off", KAFKA_TLS_CA_FILE: join(folder, "absent"), KAFKA_SASL_ENABLED: "false", ...user },
      { tls: undefined, sasl: undefined }
    ],
    "one file with the key and the certificate": [
      { KAFKA_SSL_KEYSTORE_LOCATION: file(client.key + client.cert) },
      { tls: client }
    ],
    "a password file from Windows, with a blank line": [
      { ...user, KAFKA_SASL_PASSWORD: "", KAFKA_SASL_PASSWORD_FILE: file("\uFEFFpä ss\r\n \r\n") },
      { sasl: { password: "pä ss" } }
    ],
    "a password with its spaces kept": [{ ...user, KAFKA_SASL_PASSWORD: " a " }, { sasl: { password: " a " } }],
    "two names that agree": [
      { KAFKA_BROKERS: "a,b", KAFKA_URL: "b:9092 a", KAFKA_TLS_CA: ca.trim(), KAFKA_TLS_CA_FILE: file(ca) },
      { tls: { ca } }
    ],
    "past names that Kubernetes injects, or that are not the client's": [
      {
        KAFKA_PORT: "tcp://10.0.0.1:9092",
        KAFKA_SERVICE_PORT_TCP_SSL: "9093",
        KAFKA_TLS_SERVICE_HOST: "10.0.0.1",
        KAFKA_TLS_PORT: "tcp://10.0.0.1:9093",
        KAFKA_SASL_PORT_9094_TCP_ADDR: "10.0.0.1",
        KAFKA_0_TLS_SERVICE_PORT: "9093",
        KAFKA_SECURITY_EVENTS_TOPIC: "audit",
        KAFKA_SCHEMA_REGISTRY_SSL_CA: "x",
        KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: "A:PLAINTEXT",
        KAFKA_LOSSLESS: "true",
        KAFKA_RELEASE_1767225600: "true",
        KAFKA_TLS_UNHEARD_OF: "",
        REDIS_TLS: "true"
      },
      { tls: undefined, sasl: undefined }
    ]
  }
  for (const [name, [env, expected]] of Object.entries(read)) {
    it.effect(`reads ${name}`, () => Effect.map(fromEnv(env), (settings) => expect(settings).toMatchObject(expected)))
  }

  it.effect.each([
    ["10s", 10_000],
    ["500ms", 500],
    ["1.1S", 1100],
    ["1m30s", 90_000],
    [" 2 min", 120_000],
    ["1h", 3_600_000],
    ["250 milliseconds", 250]
  ] as const)("reads the duration %s", ([text, ms]) =>
    Effect.map(fromEnv({ KAFKA_CONNECT_TIMEOUT: text }), (settings) => expect(settings.connectTimeoutMs).toBe(ms))
  )

  const oldKey = createPrivateKey(client.key).export({ type: "sec1", format: "pem", cipher: "aes-128-cbc", passphrase })
  it.effect.each<readonly [string, (pem: string) => string]>([
    ["a byte order mark and CRLF", (pem) => `\uFEFF${pem.replaceAll("\n", "\r\n")}`],
    ["escaped line breaks, in quotes", (pem) => JSON.stringify(pem.replaceAll("\n", "\r\n"))],
    ["its lines folded by YAML", (pem) => pem.replaceAll("\n", " ")],
    ["indented lines and empty ones", (pem) => pem.replaceAll("\n", " \n\n\t")],
    ["OpenSSL's notes above", (pem) => `Bag Attributes\n  friendlyName: é\n${pem}`],
    ["no line break at the end", (pem) => pem.trim()]
  ])("reads PEM files with %s", ([, change]) =>
    Effect.map(
      fromEnv({
        KAFKA_TLS_CA_FILE: file(change(ca) + change(otherCa)),
        KAFKA_TLS_CERT_FILE: file(change(client.cert)),
        KAFKA_TLS_KEY_FILE: file(change(oldKey)),
        KAFKA_TLS_PASSPHRASE_FILE: file(`${passphrase}\n`)
      }),
      ({ tls }) => expect(tls).toMatchObject({ ca: ca + otherCa, cert: client.cert, key: oldKey })
    )
  )

  const passwordFile = (content: string | Buffer) => ({ KAFKA_SASL_PASSWORD_FILE: file(content) })
  it.effect.each<readonly [RegExp, Env]>([
    [/^KAFKA_BROKERS is not set\. Set it/, { KAFKA_BROKERS: "" }],
    [/^KAFKA_BOOTSTRAP_SERVERS contradicts KAFKA_BROKERS/, { KAFKA_BOOTSTRAP_SERVERS: "b" }],
    [/^KAFKA_TLS contradicts KAFKA_SECURITY_PROTOCOL/, { KAFKA_SECURITY_PROTOCOL: "SSL", KAFKA_TLS: "false" }],
    [/^KAFKA_TLS_ENABLED contradicts KAFKA_TLS/, { KAFKA_TLS: "false", KAFKA_TLS_ENABLED: "true" }],
    [/^KAFKA_TLS contradicts KAFKA_BROKERS/, { KAFKA_BROKERS: "kafka+ssl://a", KAFKA_TLS: "false" }],
    [/^KAFKA_TLS_CA contradicts KAFKA_SECURITY_PROTOCOL/, { KAFKA_SECURITY_PROTOCOL: "PLAINTEXT", KAFKA_TLS_CA: ca }],
    [/^KAFKA_SASL_MECHANISM contradicts KAFKA_SECURITY_PROTOCOL/, { KAFKA_SECURITY_PROTOCOL: "SSL", ...user }],
    [/^KAFKA_TLS_CA_FILE contradicts KAFKA_TLS_CA/, { KAFKA_TLS_CA: ca, KAFKA_TLS_CA_FILE: file(otherCa) }],
    [/^KAFKA_SASL_PASSWORD_FILE contradicts KAFKA_SASL_PASSWORD/, { ...user, ...passwordFile(`${secret}2`) }],
    [/^KAFKA_SASL_JAAS_CONFIG contradicts KAFKA_SASL_MECH/, { ...user, KAFKA_SASL_JAAS_CONFIG: login("scram.Scram") }],
    [
      /^KAFKA_TLS_VERIFY_HOSTNAME contradicts KAFKA_TLS_VERIFY/,
      { KAFKA_TLS_VERIFY: "0", KAFKA_TLS_VERIFY_HOSTNAME: "1" }
    ],
    [/^KAFKA_SASL_MECHANISM is not set.* KAFKA_SECURITY_PROTOCOL/, { KAFKA_SECURITY_PROTOCOL: "SASL_SSL" }],
    [/^KAFKA_TLS_KEY is not set.* KAFKA_CLIENT_CERT/, { KAFKA_CLIENT_CERT: client.cert }],
    [/^KAFKA_TLS_CERT is not set.* KAFKA_TLS_KEY/, { KAFKA_TLS_KEY: client.key }],
    [/^KAFKA_SASL_PASWORD is not a variable/, { KAFKA_SASL_PASWORD: secret }],
    [/^KAFKA_TLS_CA_DIR is not a variable/, { KAFKA_TLS_CA: ca, KAFKA_TLS_CA_DIR: folder }],
    [/^KAFKA_SSL_CAFILES is not a variable/, { KAFKA_SSL_CAFILES: folder }],
    [/^KAFKA_SASL_KERBEROS_SERVICE_NAME is not a variable/, { KAFKA_SASL_KERBEROS_SERVICE_NAME: "kafka" }],
    [/^KAFKA_CLUSTERS_1_SECURITY_PROTOCOL is not a variable/, { KAFKA_CLUSTERS_1_SECURITY_PROTOCOL: "SSL" }],
    [/^KAFKA_SECURITY_PROTOCOL must be PLAINTEXT or/, { KAFKA_SECURITY_PROTOCOL: "TLS" }],
    [/^KAFKA_SASL_MECHANISM must be PLAIN or/, { ...user, KAFKA_SASL_MECHANISM: secret }],
    [/^KAFKA_SASL_JAAS_CONFIG must be/, { KAFKA_SASL_JAAS_CONFIG: login("oauthbearer.OAuthBearer") }],
    [
      /^KAFKA_SASL_JAAS_CONFIG must be/,
      { KAFKA_SASL_JAAS_CONFIG: login("a.Plain", `username=a password="b"${secret}"`) }
    ],
    [/^KAFKA_CLIENT_USERS lists several/, { KAFKA_CLIENT_USERS: "a,b" }],
    [/^KAFKA_SSL_TRUSTSTORE_TYPE must be PEM\. Convert/, { KAFKA_SSL_TRUSTSTORE_TYPE: "JKS" }],
    [/^KAFKA_SSL_KEYSTORE_PASSWORD is for a Java store/, { KAFKA_SSL_KEYSTORE_PASSWORD: secret }],
    [/^KAFKA_TLS_CA_FILE must give PEM/, { KAFKA_TLS_CA_FILE: file(new X509Certificate(ca).raw) }],
    [/^KAFKA_TLS_CA must give PEM.*KAFKA_TLS_CA_FILE/, { KAFKA_TLS_CA: join(folder, "ca.pem") }],
    [/^KAFKA_SASL_PASSWORD_FILE must name a file.*ENOENT/, { KAFKA_SASL_PASSWORD_FILE: secret }],
    [/^KAFKA_SASL_PASSWORD_FILE must give exactly one line/, passwordFile("")],
    [/^KAFKA_SASL_PASSWORD_FILE must give exactly one line/, passwordFile(`user\n${secret}`)],
    [/^KAFKA_SASL_PASSWORD_FILE must give exactly one line/, passwordFile(Buffer.from(secret, "utf16le"))],
    [/^KAFKA_SASL_PASSWORD_FILE gives spaces.*set KAFKA_SASL_PASSWORD if/, passwordFile(`${secret} \r\n`)],
    [/^KAFKA_CONNECT_TIMEOUT must be a duration/, { KAFKA_CONNECT_TIMEOUT: "1,5s" }],
    [/^KAFKA_CONNECT_TIMEOUT must be a duration/, { KAFKA_CONNECT_TIMEOUT: "1m30" }]
  ])("is refused with %s, and no secret", ([message, env]) =>
    Effect.map(Effect.flip(fromEnv(env)), (error) => {
      expect(error).toMatchObject({ _tag: "ConfigError", message: expect.stringMatching(message) })
      const printed = inspect(error, { depth: null, showHidden: true })
      for (const hidden of [secret, client.key.split("\n")[1]!]) expect(printed).not.toContain(hidden)
    })
  )

  it("has the names that the manual lists", () => {
    const manual = readFileSync(join(import.meta.dirname, "../../../docs/security.md"), "utf8")
    const listed = manual
      .matchAll(/^\| `KAFKA_.*?\|.*?\|/gm)
      .flatMap(([cells]) => cells.match(/(?<=`)\w+(?=`)/g)!)
      .map((name) => name.replace(/^(KAFKA_)?/, "KAFKA_"))
    const read = variables().flatMap(({ isFile, name }) =>
      isFile || /SSL|_CFG_|STORE_PASSWORD/.test(name) ? [] : name
    )
    expect(new Set(listed)).toEqual(new Set(read))
  })

  it.effect("is read from any ConfigProvider", () =>
    Effect.gen(function* () {
      const base = ConfigProvider.fromUnknown({ KAFKA_BROKERS: "a", other: { nested: [1] } })
      const both = ConfigProvider.orElse(base, ConfigProvider.fromEnv({ env: { KAFKA_SSL: "true" } }))
      expect((yield* from(both)).tls).toMatchObject(verified)
      const misspelt = ConfigProvider.fromUnknown({ KAFKA_BROKERS: "a", KAFKA_TLS_ON: true })
      expect((yield* Effect.flip(from(misspelt))).message).toMatch(/^KAFKA_TLS_ON is not/)
    })
  )

  it.effect("gives way to a Config of each option", () =>
    Layer.build(Kafka.layerConfig({ brokers: Config.String("ORDERS"), rack: Config.String("ZONE") })).pipe(
      Effect.provide(
        ConfigProvider.layer(ConfigProvider.fromUnknown({ ORDERS: "127.0.0.1:1", ZONE: " ", KAFKA_TLS: "?" }))
      ),
      Effect.flip,
      Effect.map((error) => expect(error).toMatchObject({ reason: { _tag: "InvalidConfig", field: "rack" } }))
    )
  )
})
